package tokenizer

import (
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"
)

// A normalizer rewrites a text before it is cut.
type normalizer func(text string) (string, error)

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

// readNormalizers reads "normalizer".
func (t *Tokenizer) readNormalizers(raw jsontext.Value, overrides *config) error {
	steps, err := readSteps("normalizer", "normalizers", raw)
	if err != nil {
		return err
	}
	addIf := func(wanted bool, rewrite func(string) string) {
		if wanted {
			t.normalizers = append(t.normalizers, func(text string) (string, error) { return rewrite(text), nil })
		}
	}
	add := func(rewrite func(string) string) { addIf(true, rewrite) }
	for _, s := range steps {
		switch s.kind {
		case "BertNormalizer":
			lower := override(optional(s, "lowercase", true), overrides.LowerCase)
			addIf(optional(s, "clean_text", true), cleanText)
			addIf(override(optional(s, "handle_chinese_chars", true), overrides.ChineseChars), spaceIdeographs)
			addIf(override(optional(s, "strip_accents", lower), overrides.StripAccents), stripAccents)
			addIf(lower, lowercase)
		case "NFC", "NFD", "NFKC", "NFKD":
			form := normalForms[s.kind]
			add(func(text string) string { return normalForm(form, text) })
		case "Lowercase":
			add(lowercase)
		case "StripAccents":
			add(func(text string) string { return without(text, isMark) })
		case "Nmt":
			add(cleanForTranslation)
		case "Strip":
			addIf(optional(s, "strip_left", true), trimLeft)
			addIf(optional(s, "strip_right", true), trimRight)
		case "Prepend":
			prefix := s.insertion("prepend", "")
			add(func(text string) string {
				if text == "" {
					return ""
				}
				return prefix + text
			})
		case "Replace":
			p, _ := readPattern(s)
			content := s.insertion("content", "")
			t.normalizers = append(t.normalizers, func(text string) (string, error) { return p.replace(text, content) })
		case "Precompiled":
			table := optional[[]byte](s, "precompiled_charsmap", nil)
			if len(table) > 0 {
				m, err := newCharsMap(table)
				s.fail(err)
				add(m.normalize)
			}
		default:
			s.unsupported()
		}
		if err := s.done(); err != nil {
			return err
		}
	}
	return nil
}

func trimLeft(text string) string  { return strings.TrimLeftFunc(text, unicode.IsSpace) }
func trimRight(text string) string { return strings.TrimRightFunc(text, unicode.IsSpace) }

// dropped is what a function returns to strings.Map for a character to leave out.
const dropped = -1

func without(text string, drop func(rune) bool) string {
	return strings.Map(func(r rune) rune {
		if drop(r) {
			return dropped
		}
		return r
	}, text)
}

// cleanText drops control characters, and makes every kind of space the plain one.
func cleanText(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t', r == '\n', r == '\r':
			return ' '
		case r == unicode.ReplacementChar, isControl(r):
			return dropped
		case unicode.IsSpace(r):
			return ' '
		}
		return r
	}, text)
}

// cleanForTranslation is the "nmt" rule of SentencePiece.
func cleanForTranslation(text string) string {
	return strings.Map(func(r rune) rune {
		switch r {
		case '\t', '\n', '\f', '\r', 0x1680, 0x200b, 0x200c, 0x200d, 0x200e, 0x200f,
			0x2028, 0x2029, '▁', 0xfeff, 0xfffd:
			return ' '
		}
		if r > 0 && r < ' ' || r == 0x7f || r == 0x8f || r == 0x9f {
			return dropped
		}
		return r
	}, text)
}

// spaceIdeographs makes a word of each Chinese character.
func spaceIdeographs(text string) string {
	if !strings.ContainsFunc(text, isIdeograph) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if isIdeograph(r) {
			b.WriteByte(' ')
			b.WriteRune(r)
			b.WriteByte(' ')
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func stripAccents(text string) string { return without(normalForm(norm.NFD, text), isAccent) }

// lowercase takes each character by itself, so a final sigma is as any other. The dotted I alone becomes two.
func lowercase(text string) string {
	return strings.Map(toLower, strings.ReplaceAll(text, "İ", "i\u0307"))
}
