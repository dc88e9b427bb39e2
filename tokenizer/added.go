package tokenizer

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// An addedToken is found in a text before the model sees it, and is never cut or merged.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // not found inside a word
	LStrip     bool   `json:"lstrip"`      // takes the spaces before it
	RStrip     bool   `json:"rstrip"`
	Normalized bool   `json:"normalized"` // found in the normalized text
	Special    bool   `json:"special"`    // left out of decoded text

	Class string                    `json:"__type"`
	Rest  map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // It does not know this option yet.

	spelling string // as it is found and decoded
}

type addedTokens struct {
	byContent       map[string]*addedToken
	byID            map[int32]*addedToken
	raw, normalized matcher
}

// addTokens takes the added tokens of all the files. Of two with the same content the later holds, with the id of the
// earlier. One whose id is absent gets the next.
func (t *Tokenizer) addTokens(tokens []addedToken, findSpecial bool) error {
	a := &t.added
	a.byContent, a.byID = map[string]*addedToken{}, map[int32]*addedToken{}
	for i := range tokens {
		token := &tokens[i]
		if token.Content == "" {
			continue
		}
		if err := newStep(fmt.Sprintf("added token %.60q", token.Content), token.Rest).done(); err != nil {
			return err
		}
		id, known := t.ID(token.Content)
		switch {
		case known:
			token.ID = id
		case token.ID == absent:
			token.ID = int32(t.Size())
		case t.Token(token.ID) != "":
			return fmt.Errorf("the added token %.60q has the id of %.60q, %d",
				token.Content, t.Token(token.ID), token.ID)
		}
		if err := t.vocab.place(token.Content, token.ID, len(t.vocab.ids)+len(tokens)); err != nil {
			return err
		}
		a.byContent[token.Content], a.byID[token.ID] = token, token
	}
	for i := range tokens {
		token, in := &tokens[i], &a.raw
		if a.byContent[token.Content] != token {
			continue
		}
		token.spelling = token.Content
		if token.Normalized {
			normalized, err := t.normalize(token.Content)
			if err != nil {
				return fmt.Errorf("added token %.60q: %w", token.Content, err)
			}
			token.spelling, in = normalized, &a.normalized
		}
		if token.spelling != "" && (findSpecial || !token.Special) {
			in.add(token)
		}
	}
	return nil
}

// A matcher finds added tokens: the leftmost, and of those the longest. It is a trie whose root is node 0.
type matcher struct {
	starts [256]bool
	edges  map[edge]int32
	ends   map[int32]*addedToken
}

type edge struct{ from, label int32 }

func (m *matcher) add(token *addedToken) {
	if m.edges == nil {
		m.edges, m.ends = map[edge]int32{}, map[int32]*addedToken{}
	}
	m.starts[token.spelling[0]] = true
	node := int32(0)
	for _, b := range []byte(token.spelling) {
		e := edge{node, int32(b)}
		if m.edges[e] == 0 {
			m.edges[e] = int32(len(m.edges) + 1)
		}
		node = m.edges[e]
	}
	m.ends[node] = token
}

// longest returns the longest token at the start of a text, or nil.
func (m *matcher) longest(text string) (found *addedToken) {
	node := int32(0)
	for i := range len(text) {
		node = m.edges[edge{node, int32(text[i])}]
		if node == 0 {
			break
		}
		token := m.ends[node]
		if token != nil {
			found = token
		}
	}
	return found
}

// split appends the ids of the tokens in a text to out, and calls between, in order, with the text around them.
func (m *matcher) split(out *output, text string, first bool, between emit) {
	done := 0
	for at := 0; m.edges != nil && at < len(text) && out.err == nil; {
		var token *addedToken
		if m.starts[text[at]] {
			token = m.longest(text[at:])
		}
		if token == nil {
			at++
			continue
		}
		start := at
		at += len(token.spelling)
		if token.SingleWord && touchesWord(text[:start], text[at:]) {
			continue
		}
		before := text[done:start]
		if token.LStrip {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if token.RStrip {
			at = len(text) - len(strings.TrimLeftFunc(text[at:], unicode.IsSpace))
		}
		if before != "" {
			between(before, first && done == 0)
		}
		out.ids, done = append(out.ids, token.ID), at
	}
	if done < len(text) {
		between(text[done:], first && done == 0)
	}
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return isWord(last) || isWord(next)
}
