package tokenizer

import "strings"

// A DecodeOption changes what [Tokenizer.Decode] and a [Stream] return.
type DecodeOption func(*Stream)

// KeepSpecial writes special tokens, such as [SEP] or <|im_end|>, into the text. By default they are left out.
func KeepSpecial() DecodeOption { return func(s *Stream) { s.keepSpecial = true } }

// Decode returns the text of ids. It is always UTF-8: bytes that make no character become U+FFFD. An id that no token
// has is skipped, since many models can generate a few such ids.
func (t *Tokenizer) Decode(ids []int32, options ...DecodeOption) string {
	s := t.NewStream(options...)
	for _, id := range ids {
		s.push(id)
	}
	return s.Flush()
}

// A Stream decodes tokens as they are generated. What it returns, put together, is what [Tokenizer.Decode] returns for
// all the ids, and each piece is whole characters. It is for one goroutine at a time.
//
// Some tokenizers drop a space at the start of a text. To continue a prompt, first add the prompt's ids and discard
// their text.
type Stream struct {
	tokenizer   *Tokenizer
	keepSpecial bool
	first       stage
	text        strings.Builder
}

// NewStream returns a stream at the start of a text.
func (t *Tokenizer) NewStream(options ...DecodeOption) *Stream {
	s := &Stream{tokenizer: t}
	for _, option := range options {
		if option != nil {
			option(s)
		}
	}
	s.start()
	return s
}

func (s *Stream) start() {
	s.first = stage{push: func(text string) { s.text.WriteString(text) }, flush: func() {}}
	for i := len(s.tokenizer.decoders) - 1; i >= 0; i-- {
		s.first = s.tokenizer.decoders[i](s.first)
	}
}

// Add takes the next id, and returns the text that it completes, which may be none.
func (s *Stream) Add(id int32) string {
	s.push(id)
	return s.take()
}

// Flush ends the text, and returns what was held back. The stream is then at the start of another.
func (s *Stream) Flush() string {
	s.first.flush()
	s.start()
	return s.take()
}

func (s *Stream) push(id int32) {
	token, added := s.tokenizer.Token(id), s.tokenizer.added.byID[id]
	if added != nil {
		if added.Special && !s.keepSpecial {
			return
		}
		token = added.spelling
	}
	if token != "" {
		s.first.push(token)
	}
}

func (s *Stream) take() string {
	text := s.text.String()
	s.text.Reset()
	return text
}
