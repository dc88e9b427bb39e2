package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A pattern calls found with the byte range of each of its matches in a text, from left to right.
type pattern func(text string, found func(start, end int)) error

// readPattern reads the setting "pattern". literal is its text, unless it is a regular expression.
func readPattern(s *step) (p pattern, literal string) {
	config := required[struct{ String, Regex string }](s, "pattern")
	if config.String != "" {
		return literalPattern(config.String), config.String
	}
	if config.Regex == "" {
		s.fail(errors.New(`"pattern" must have a "String" or a "Regex"`))
		return nil, ""
	}
	p, ok := wordPatterns[config.Regex]
	if ok {
		return p, ""
	}
	p, err := regexPattern(config.Regex)
	s.fail(err)
	return p, ""
}

func literalPattern(literal string) pattern {
	return func(text string, found func(start, end int)) error {
		for at := 0; ; {
			i := strings.Index(text[at:], literal)
			if i < 0 {
				return nil
			}
			at += i + len(literal)
			found(at-len(literal), at)
		}
	}
}

// characterPattern matches each character of a class.
func characterPattern(in func(rune) bool) pattern {
	return func(text string, found func(start, end int)) error {
		for at, r := range text {
			if in(r) {
				found(at, at+utf8.RuneLen(r))
			}
		}
		return nil
	}
}

const (
	maxRegex = 16 << 10 // bytes
	// A sound expression needs milliseconds for one match. This stops one that backtracks without end.
	matchTimeout = 10 * time.Second
)

func regexPattern(source string) (pattern, error) {
	if len(source) > maxRegex {
		return nil, fmt.Errorf("the pattern is longer than the limit of %d bytes", maxRegex)
	}
	if err := checkDialect(source); err != nil {
		return nil, err
	}
	re, err := regexp2.Compile(source, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("the pattern cannot be read: %w", err)
	}
	re.MatchTimeout = matchTimeout
	return func(text string, found func(start, end int)) error {
		runes := []rune(text)
		index, offset, lastEnd := 0, 0, -1
		byteOffset := func(to int) int {
			for ; index < to; index++ {
				offset += utf8.RuneLen(runes[index])
			}
			return offset
		}
		err := re.FindRunesMatches(runes, -1, func(m regexp2.MatchView) bool {
			start, length, _ := m.GroupRange(0)
			if length > 0 || start != lastEnd { // an empty match does not count right after another
				found(byteOffset(start), byteOffset(start+length))
			}
			lastEnd = start + length
			return true
		})
		if err != nil { // which quotes the user's text, so it is not passed on
			return fmt.Errorf("the tokenizer's pattern %.60q took over %v for one match", source, matchTimeout)
		}
		return nil
	}, nil
}

// checkDialect refuses what means one thing to Oniguruma, for which the files are written, and another to regexp2.
func checkDialect(source string) error {
	inClass := false
	for at := 0; at < len(source); at++ {
		rest, lacking := source[at:], ""
		switch {
		case strings.HasPrefix(rest, `\h`), strings.HasPrefix(rest, `\H`):
			lacking = rest[:2]
		case rest[0] == '\\':
			at++
		case inClass && rest[0] == '[':
			lacking = "a class within a class"
		case inClass && strings.HasPrefix(rest, "&&"):
			lacking = "&&"
		case !inClass && strings.HasPrefix(rest, "(?m"):
			lacking = "(?m)"
		case rest[0] == '[', rest[0] == ']':
			inClass = rest[0] == '['
		}
		if lacking != "" {
			return fmt.Errorf("%s in a pattern is %w", lacking, errUnsupported)
		}
	}
	return nil
}

// replace returns a text with content in place of each match.
func (p pattern) replace(text, content string) (string, error) {
	if text == "" {
		return "", nil
	}
	var b strings.Builder
	done := 0
	err := p(text, func(start, end int) {
		b.WriteString(text[done:start])
		b.WriteString(content)
		done = end
	})
	if b.Len() > 0 {
		b.WriteString(text[done:])
		return b.String(), err
	}
	return text[done:], err
}
