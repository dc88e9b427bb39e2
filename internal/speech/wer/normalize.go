package wer

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// Normalization is what is done to both texts before they are compared.
type Normalization string

// The normalizations, each of which includes those before it.
const (
	None    Normalization = "none"
	Basic   Normalization = "basic"
	Numbers Normalization = "numbers"
)

// Describe says what it does.
func (n Normalization) Describe() string {
	return map[Normalization]string{
		None: "as written", Basic: "lower case, no punctuation",
		Numbers: "lower case, no punctuation, numbers digit by digit",
	}[n]
}

// Words returns the words of a text.
func (n Normalization) Words(text string) []string {
	if n == None {
		return strings.Fields(text)
	}
	text = strings.ToLower(norm.NFKC.String(strings.ReplaceAll(text, "’", "'")))
	var words []string
	parts := func(r rune) bool { return r != '\'' && !unicode.In(r, unicode.L, unicode.M, unicode.N) }
	for word := range strings.FieldsFuncSeq(text, parts) {
		word = strings.Trim(word, "'")
		if word != "" {
			words = append(words, word)
		}
	}
	if n == Numbers {
		return spellDigits(words)
	}
	return words
}

var (
	small = strings.Fields("zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen " +
		"fifteen sixteen seventeen eighteen nineteen")
	tens   = strings.Fields("twenty thirty forty fifty sixty seventy eighty ninety")
	scales = map[string]int64{"thousand": 1e3, "million": 1e6, "billion": 1e9}
)

// spellDigits turns each whole number, in figures or in English, into the names of its digits. So "1984", "nineteen
// eighty four" and "one nine eight four" agree.
func spellDigits(words []string) (spelled []string) {
	for len(words) > 0 {
		figures, used := words[0], 1
		value, count := readNumber(words)
		if count > 0 {
			figures, used = strconv.FormatInt(value, 10), count
		}
		words = words[used:]
		if strings.Trim(figures, "0123456789") != "" {
			spelled = append(spelled, figures)
			continue
		}
		for _, digit := range figures {
			spelled = append(spelled, small[digit-'0'])
		}
	}
	return spelled
}

// underHundred returns the value of the first word, or -1.
func underHundred(words []string) int64 {
	switch {
	case len(words) == 0:
		return -1
	case slices.Contains(tens, words[0]):
		return 20 + 10*int64(slices.Index(tens, words[0]))
	}
	return int64(slices.Index(small, words[0]))
}

// readNumber returns the longest number that the words start with, and how many it takes.
func readNumber(words []string) (total int64, used int) {
	var group int64                                     // what the next scale multiplies
	room, lastScale := int64(100), int64(math.MaxInt64) // the next word must be under one of these
	for ; used < len(words); used++ {
		switch word, value := words[used], underHundred(words[used:]); {
		case value == 0 && used == 0:
			return 0, 1
		case value > 0 && value < room:
			group, room = group+value, 0
			if value >= 20 {
				room = 10
			}
		case word == "hundred" && group > 0 && group < 100:
			group, room = 100*group, 100
		case scales[word] > 0 && scales[word] < lastScale && group > 0:
			total, group, room, lastScale = total+group*scales[word], 0, 100, scales[word]
		case word == "and" && used > 0 && room == 100 && underHundred(words[used+1:]) > 0:
		default:
			return total + group, used
		}
	}
	return total + group, used
}
