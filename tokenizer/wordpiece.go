package tokenizer

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// wordPiece takes the longest token that fits, again and again. A word that it cannot finish is one unknown token.
type wordPiece struct {
	vocab       *vocabulary
	reach       reach
	unknown     int32
	prefix      string // on each token of a word but the first
	longestWord int    // in characters
}

func newWordPiece(s *step, vocab *vocabulary) *wordPiece {
	unknown := optional(s, "unk_token", "[UNK]")
	m := &wordPiece{
		vocab:       vocab,
		unknown:     vocab.lookup(unknown),
		prefix:      s.insertion("continuing_subword_prefix", "##"),
		longestWord: optional(s, "max_input_chars_per_word", 100),
	}
	if m.unknown == absent {
		s.fail(fmt.Errorf("the vocabulary lacks its unk_token, %q", unknown))
	}
	for token := range vocab.ids {
		m.reach.add(token)
		m.reach.add(strings.TrimPrefix(token, m.prefix))
	}
	return m
}

func (m *wordPiece) encode(out *output, word string) error {
	start := len(out.ids)
	fits := len(word) <= m.longestWord || utf8.RuneCountInString(word) <= m.longestWord
	for prefix := ""; fits && word != ""; prefix = m.prefix {
		id, size := m.longest(out, prefix, word)
		out.ids, word, fits = append(out.ids, id), word[size:], size > 0
	}
	if !fits {
		out.ids = append(out.ids[:start], m.unknown)
	}
	return nil
}

// longest finds the longest token that is the prefix and then size bytes of a text. size is 0 if there is none.
func (m *wordPiece) longest(out *output, prefix, text string) (id int32, size int) {
	size = m.reach.of(text)
	out.spelling = append(append(out.spelling[:0], prefix...), text[:size]...)
	for ; size > 0; size-- {
		if size < len(text) && !utf8.RuneStart(text[size]) {
			continue
		}
		id, ok := m.vocab.ids[string(out.spelling[:len(prefix)+size])]
		if ok {
			return id, size
		}
	}
	return absent, 0
}
