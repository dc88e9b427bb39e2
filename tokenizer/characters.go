package tokenizer

import (
	"slices"
	"unicode"

	"golang.org/x/text/unicode/rangetable"
)

// Hugging Face's library takes its classes of characters from several versions of Unicode, and models are trained on
// the result. The functions here follow it: 8 for BERT's classes, 9 for marks and normal forms, 16 in regular
// expressions, and 17 for case and digits. The single characters that they name have changed class since.

var (
	unicode8  = rangetable.Assigned("8.0.0")
	unicode9  = rangetable.Assigned("9.0.0")
	unicode15 = rangetable.Assigned("15.0.0")
)

func inUnicode8(r rune) bool  { return r <= unicode.MaxLatin1 || unicode.Is(unicode8, r) }
func inUnicode9(r rune) bool  { return r <= unicode.MaxLatin1 || unicode.Is(unicode9, r) }
func inUnicode15(r rune) bool { return r <= unicode.MaxLatin1 || unicode.Is(unicode15, r) }

// ranges has the first and last character of each, in order.
type ranges [][2]rune

func (list ranges) has(r rune) bool {
	return r >= list[0][0] && slices.ContainsFunc(list, func(in [2]rune) bool { return in[0] <= r && r <= in[1] })
}

var (
	lettersOf16 = ranges{
		{0x1c89, 0x1c8a}, {0xa7cb, 0xa7cd}, {0xa7da, 0xa7dc}, {0x105c0, 0x105f3}, {0x10d4a, 0x10d65},
		{0x10d6f, 0x10d85}, {0x10ec2, 0x10ec4}, {0x11380, 0x11389}, {0x1138b, 0x1138b}, {0x1138e, 0x1138e},
		{0x11390, 0x113b5}, {0x113b7, 0x113b7}, {0x113d1, 0x113d1}, {0x113d3, 0x113d3}, {0x11bc0, 0x11be0},
		{0x13460, 0x143fa}, {0x16100, 0x1611d}, {0x16d40, 0x16d6c}, {0x18cff, 0x18cff}, {0x1e5d0, 0x1e5ed},
		{0x1e5f0, 0x1e5f0}, {0x2ebf0, 0x2ee5d},
	}
	numbersOf16 = ranges{
		{0x10d40, 0x10d49}, {0x116d0, 0x116e3}, {0x11bf0, 0x11bf9}, {0x16130, 0x16139}, {0x16d70, 0x16d79},
		{0x1ccf0, 0x1ccf9}, {0x1e5f1, 0x1e5fa},
	}
	numbersOf17 = ranges{{0x11de0, 0x11de9}, {0x16ff4, 0x16ff6}}

	ideographs = ranges{
		{0x3400, 0x4dbf}, {0x4e00, 0x9fff}, {0xf900, 0xfaff}, {0x20000, 0x2a6df}, {0x2a700, 0x2b81f},
		{0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f},
	}
)

func isLetter(r rune) bool    { return unicode.IsLetter(r) && inUnicode15(r) || lettersOf16.has(r) }
func isNumber(r rune) bool    { return unicode.IsNumber(r) && inUnicode15(r) || numbersOf16.has(r) }
func isNumeral(r rune) bool   { return isNumber(r) || numbersOf17.has(r) }
func isIdeograph(r rune) bool { return ideographs.has(r) }

func toLower(r rune) rune {
	switch {
	case r < 0x1c89:
	case r == 0x1c89, r == 0xa7cc, r == 0xa7ce, r == 0xa7d2, r == 0xa7d4, r == 0xa7da:
		return r + 1
	case r == 0xa7cb:
		return 'ɤ'
	case r == 0xa7dc:
		return 'ƛ'
	case 0x10d50 <= r && r <= 0x10d65: // Garay
		return r + 32
	case 0x16ea0 <= r && r <= 0x16eb8: // Beria Erfe
		return r + 27
	}
	return unicode.ToLower(r)
}

// isWord is \w.
func isWord(r rune) bool {
	return isLetter(r) || r == '_' || unicode.IsDigit(r) || r > unicode.MaxLatin1 &&
		unicode.In(r, unicode.M, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}

// isPunctuation is BERT's class, which has all of ASCII's signs.
func isPunctuation(r rune) bool {
	if r <= unicode.MaxASCII {
		return unicode.IsPunct(r) || unicode.IsSymbol(r)
	}
	return unicode.IsPunct(r) && inUnicode8(r) || r == 0x166d || r == 0x111c9
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxASCII && unicode.In(r, unicode.Cf, unicode.Co) && inUnicode8(r)
}

func isAccent(r rune) bool {
	if r <= unicode.MaxLatin1 || r == 0x1885 || r == 0x1886 || r == 0xa9bd || r == 0x111c9 {
		return false
	}
	return unicode.Is(unicode.Mn, r) && inUnicode8(r) || r == 0x1734 || r == 0x1171e
}

func isMark(r rune) bool {
	return r > unicode.MaxLatin1 && r != 0x111c9 && unicode.IsMark(r) && inUnicode9(r) || r == 0x1cf2 || r == 0x1cf3
}
