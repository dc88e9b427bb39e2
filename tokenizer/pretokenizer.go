package tokenizer

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// An emit takes a piece of a text. first says that the piece starts where the whole text does.
type emit func(piece string, first bool)

// A preTokenizer cuts a text into the words that no token crosses.
type preTokenizer func(text string, first bool, next emit) error

// readPreTokenizers reads "pre_tokenizer".
func (t *Tokenizer) readPreTokenizers(raw jsontext.Value, overrides *config) error {
	steps, err := readSteps("pre_tokenizer", "pretokenizers", raw)
	if err != nil {
		return err
	}
	add := func(p ...preTokenizer) { t.preTokenizers = append(t.preTokenizers, p...) }
	atSpaces := splitter(characterPattern(unicode.IsSpace), removed, false)
	byteLevel := false
	for _, s := range steps {
		switch s.kind {
		case "BertPreTokenizer":
			add(atSpaces, splitter(characterPattern(isPunctuation), isolated, false))
		case "WhitespaceSplit":
			add(atSpaces)
		case "Whitespace":
			add(atSpaces, splitter(characterPattern(isWord), contiguous, false))
		case "Punctuation":
			add(splitter(characterPattern(isPunctuation), readBehavior(s), false))
		case "CharDelimiterSplit":
			add(splitter(literalPattern(s.character("delimiter")), removed, false))
		case "Digits":
			how := contiguous
			if optional(s, "individual_digits", false) {
				how = isolated
			}
			add(splitter(characterPattern(isNumeral), how, false))
		case "Split":
			p, _ := readPattern(s)
			add(splitter(p, readBehavior(s), optional(s, "invert", false)))
		case "Metaspace":
			m := readMetaspace(s)
			add(m.replaceSpaces)
			if m.split {
				add(splitter(literalPattern(m.mark), mergedWithNext, false))
			}
		case "ByteLevel":
			if byteLevel {
				s.fail(fmt.Errorf("a second one is %w", errUnsupported))
			}
			byteLevel = true
			s.ignore("trim_offsets")
			prefix := optional(s, "add_prefix_space", true)
			if len(steps) == 1 {
				prefix = override(prefix, overrides.AddPrefixSpace)
			}
			if prefix {
				add(addPrefixSpace)
			}
			if optional(s, "use_regex", true) {
				add(splitter(wordPatterns[gpt2Regex], isolated, false))
			}
			add(spellBytes)
		default:
			s.unsupported()
		}
		if err := s.done(); err != nil {
			return err
		}
	}
	return nil
}

// A behavior says what becomes of the matches at which a text is cut.
type behavior string

const (
	removed            behavior = "Removed"
	isolated           behavior = "Isolated"
	contiguous         behavior = "Contiguous" // matches that touch are one word
	mergedWithPrevious behavior = "MergedWithPrevious"
	mergedWithNext     behavior = "MergedWithNext"
)

func readBehavior(s *step) behavior {
	how := optional(s, "behavior", isolated)
	switch how {
	case removed, isolated, contiguous, mergedWithPrevious, mergedWithNext:
	default:
		s.fail(fmt.Errorf("the behavior %q is %w", how, errUnsupported))
	}
	return how
}

// joins reports whether a part of a text is in the same word as the part before it.
func (how behavior) joins(previousMatches, matches bool) bool {
	switch how {
	case contiguous:
		return previousMatches == matches
	case mergedWithPrevious:
		return !previousMatches && matches
	case mergedWithNext:
		return previousMatches && !matches
	}
	return false
}

// splitter cuts at the matches of a pattern or, if invert is set, at what lies between them.
func splitter(p pattern, how behavior, invert bool) preTokenizer {
	return func(text string, first bool, next emit) error {
		var word struct {
			start, end int
			matches    bool // its last part does
		}
		finish := func() {
			if word.end > word.start && (how != removed || !word.matches) {
				next(text[word.start:word.end], first && word.start == 0)
			}
			word.start = word.end
		}
		part := func(end int, matches bool) {
			if !how.joins(word.matches, matches) {
				finish()
			}
			word.end, word.matches = end, matches
		}
		err := p(text, func(start, end int) {
			if start > word.end {
				part(start, invert)
			}
			part(end, !invert)
		})
		if word.end < len(text) {
			part(len(text), invert)
		}
		finish()
		return err
	}
}

// metaspace is SentencePiece's way with spaces: a mark stands for each, and another starts the text.
type metaspace struct {
	mark    string
	prepend string // "always", to each text between added tokens; "first"; or "never"
	split   bool
}

func readMetaspace(s *step) metaspace {
	s.ignore("str_rep")
	m := metaspace{s.character("replacement"), optional(s, "prepend_scheme", "always"), optional(s, "split", true)}
	if m.prepend != "always" && m.prepend != "first" && m.prepend != "never" {
		s.fail(fmt.Errorf("the prepend_scheme %q is %w", m.prepend, errUnsupported))
	}
	if !optional(s, "add_prefix_space", true) {
		m.prepend = "never"
	}
	return m
}

func (m metaspace) replaceSpaces(text string, first bool, next emit) error {
	text = strings.ReplaceAll(text, " ", m.mark)
	if (m.prepend == "always" || m.prepend == "first" && first) && !strings.HasPrefix(text, m.mark) {
		text = m.mark + text
	}
	next(text, first)
	return nil
}

func addPrefixSpace(text string, first bool, next emit) error {
	if text[0] != ' ' {
		text = " " + text
	}
	next(text, first)
	return nil
}

// A byte-level vocabulary spells each byte as a visible character: itself if that is one, and otherwise the next
// unused from U+0100. letterBytes is the inverse, with -1 for other characters.
var byteLetters, letterBytes = func() (letters [256]rune, inverse [0x144]int16) {
	for r := range inverse {
		inverse[r] = -1
	}
	spare := rune(0x100)
	for b := range rune(256) {
		letters[b] = b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			letters[b] = spare
			spare++
		}
		inverse[letters[b]] = int16(b)
	}
	return letters, inverse
}()

func spellBytes(text string, first bool, next emit) error {
	spelled := make([]byte, 0, 64)
	for i := range len(text) {
		spelled = utf8.AppendRune(spelled, byteLetters[text[i]])
	}
	if len(spelled) > len(text) {
		text = string(spelled)
	}
	next(text, first)
	return nil
}
