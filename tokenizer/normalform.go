package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// normalForm returns a text in one of Unicode's normal forms. Characters that are newer than the tables of Hugging
// Face's library stay as they are, as they did when the model was trained.
func normalForm(form norm.Form, text string) string {
	if form.QuickSpanString(text) == len(text) {
		return text
	}
	var b strings.Builder
	b.Grow(len(text))
	for text != "" {
		end := strings.IndexFunc(text, func(r rune) bool { return !inUnicode9(r) })
		if end < 0 {
			end = len(text)
		}
		normal := form.String(text[:end])
		if strings.Contains(normal, norm.GraphemeJoiner) {
			normal = normalFormOfLongRuns(form, text[:end])
		}
		_, size := utf8.DecodeRuneInString(text[end:])
		b.WriteString(normal)
		b.WriteString(text[end : end+size])
		text = text[end+size:]
	}
	return b.String()
}

// normalFormOfLongRuns is the standard's own algorithm. Package norm departs from it by putting a joiner after every
// 30 marks in a row.
func normalFormOfLongRuns(form norm.Form, text string) string {
	type char struct {
		r     rune
		class uint8 // its combining class, which is 0 for a starter
	}
	decompose := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		decompose = norm.NFKD
	}
	var chars []char
	for _, whole := range text {
		parts := decompose.String(string(whole))
		for at, r := range parts {
			chars = append(chars, char{r, decompose.PropertiesString(parts[at:]).CCC()})
		}
	}
	for start := 0; start < len(chars); start++ {
		end := start
		for end < len(chars) && chars[end].class != 0 {
			end++
		}
		slices.SortStableFunc(chars[start:end], func(a, b char) int { return cmp.Compare(a.class, b.class) })
		start = end
	}

	var runes []rune
	starter, lastClass := -1, uint8(0)
	for _, c := range chars {
		reachesStarter := starter >= 0 && (starter == len(runes)-1 || lastClass < c.class)
		if form != decompose && reachesStarter {
			composed := []rune(norm.NFC.String(string([]rune{runes[starter], c.r})))
			if len(composed) == 1 {
				runes[starter] = composed[0]
				continue
			}
		}
		if c.class == 0 {
			starter = len(runes)
		}
		runes, lastClass = append(runes, c.r), c.class
	}
	return string(runes)
}
