package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const maxBrackets = 64 // open at once in a tag

var (
	tagStart  = regexp.MustCompile(`\{[{%#]`)
	rawEnd    = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	firstWord = regexp.MustCompile(`^\s*(\w*)`)
)

// A tag is an expression, a statement or a comment of a Jinja template.
type tag struct {
	span
	kind          byte // '{', '%' or '#'; 0 for the end of the template
	left, right   byte // '-', '+' or 0
	body, keyword string
}

func (t tag) isBlock() bool { return t.kind == '%' || t.kind == '#' }

// nextTag finds the first tag from an offset on. Within a raw block only its end is one.
func nextTag(source string, from int, raw bool) (tag, error) {
	opener := tagStart
	if raw {
		opener = rawEnd
	}
	found := opener.FindStringIndex(source[from:])
	if found == nil && raw {
		return tag{span: span{from, from}}, errors.New("a raw block is not closed")
	}
	if found == nil {
		return tag{span: span{len(source), len(source)}}, nil
	}
	t := tag{span: span{start: from + found[0]}}
	t.kind = source[t.start+1]
	rest := source[t.start+2:]
	size, err := bodySize(rest, t.kind)
	if err != nil {
		return t, err
	}
	t.body, t.end = rest[:size], t.start+2+size+2
	if strings.HasPrefix(t.body, "-") || strings.HasPrefix(t.body, "+") {
		t.left, t.body = t.body[0], t.body[1:]
	}
	if strings.HasSuffix(t.body, "-") || strings.HasSuffix(t.body, "+") && t.isBlock() {
		t.right, t.body = t.body[len(t.body)-1], t.body[:len(t.body)-1]
	}
	if t.kind == '%' {
		t.keyword = firstWord.FindStringSubmatch(t.body)[1]
	}
	return t, nil
}

// bodySize returns how far it is to the two characters that close a tag, outside any string or brackets.
func bodySize(rest string, kind byte) (int, error) {
	closer := map[byte]string{'{': "}}", '%': "%}", '#': "#}"}[kind]
	depth, quote := 0, byte(0)
	for at := 0; at < len(rest); at++ {
		c := rest[at]
		switch {
		case quote != 0 && c == '\\':
			at++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case depth <= 0 && strings.HasPrefix(rest[at:], closer):
			return at, nil
		case kind == '#':
		case c == '"', c == '\'':
			quote = c
		case c == '(', c == '[', c == '{':
			depth++
		case c == ')', c == ']', c == '}':
			depth--
		}
		if depth > maxBrackets {
			return 0, fmt.Errorf("brackets are nested deeper than the limit of %d", maxBrackets)
		}
	}
	return 0, fmt.Errorf("a tag is not closed by %s", closer)
}

// trimBetween returns the text between two tags, less the space that they take.
func trimBetween(previous tag, text string, next tag, startsTemplate bool) string {
	switch {
	case next.left == '-':
		text = trimRight(text)
	case next.left == 0 && next.isBlock(): // takes its indent
		lineStart := strings.LastIndexByte(text, '\n') + 1
		if (lineStart > 0 || startsTemplate) && trimLeft(text[lineStart:]) == "" {
			text = text[:lineStart]
		}
	}
	switch {
	case previous.right == '-':
		return trimLeft(text)
	case previous.right == 0 && previous.isBlock() && previous.keyword != "raw": // takes the end of its line
		return strings.TrimPrefix(text, "\n")
	}
	return text
}
