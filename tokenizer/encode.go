package tokenizer

import (
	"fmt"
	"sync"
	"unicode/utf8"
)

const (
	maxText = 64 << 20 // bytes in one text
	// Normalizers may lengthen a text this many times. Unicode's compatibility forms reach 11.
	maxGrowth = 16
)

// An Encoding is a text, or a pair of texts, as a model takes it. It has no padding.
type Encoding struct {
	IDs     []int32
	TypeIDs []int32 // for each id, its segment: in most models 0 for the first text and 1 for the second
	Cut     int     // how many tokens Truncate dropped
}

// An EncodeOption changes what [Tokenizer.Encode] and [Tokenizer.EncodePair] return.
type EncodeOption func(*encodeOptions)

type encodeOptions struct {
	truncate, bare bool
	most           int
}

// Truncate keeps an encoding to n ids, of which the special tokens around the text are some. Of a pair, the longer
// text loses tokens first. They go from the end, unless the tokenizer's files ask for the start.
func Truncate(n int) EncodeOption { return func(o *encodeOptions) { o.truncate, o.most = true, n } }

// Bare leaves out the special tokens that the model expects around a text, such as [CLS] and [SEP].
func Bare() EncodeOption { return func(o *encodeOptions) { o.bare = true } }

// Encode returns the tokens of a text, which must be UTF-8 and at most 64 MiB. A special token that is spelled out in
// the text becomes that token, as it does in transformers.
func (t *Tokenizer) Encode(text string, options ...EncodeOption) (Encoding, error) {
	ids, err := t.tokenize(text, true)
	if err != nil {
		return Encoding{}, err
	}
	return t.assemble(t.single, [2][]int32{ids}, options)
}

// EncodePair returns two texts as one input, such as a query and a passage to score against it.
func (t *Tokenizer) EncodePair(first, second string, options ...EncodeOption) (Encoding, error) {
	a, err := t.tokenize(first, true)
	if err != nil {
		return Encoding{}, fmt.Errorf("first of the pair: %w", err)
	}
	b, err := t.tokenize(second, true)
	if err != nil {
		return Encoding{}, fmt.Errorf("second of the pair: %w", err)
	}
	return t.assemble(t.pair, [2][]int32{a, b}, options)
}

// A model cuts words into tokens.
type model interface {
	// encode appends the ids of a word, which is not empty, to out.ids.
	encode(out *output, word string) error
}

// An output is the ids of one call so far, with the buffers that models use again from word to word.
type output struct {
	ids []int32
	err error

	spelling []byte
	symbols  []symbol
	queue    mergeQueue
	paths    []path
}

var outputs = sync.Pool{New: func() any { return new(output) }}

// A text longer than this leaves buffers that are too large to keep.
const maxPooledText = 64 << 10

// tokenize returns the ids of a text, with nothing around them. first is false for a text that continues another.
func (t *Tokenizer) tokenize(text string, first bool) ([]int32, error) {
	if err := checkText(text); err != nil {
		return nil, err
	}
	out := outputs.Get().(*output)
	out.ids = make([]int32, 0, len(text)/4+4)

	word := func(word string, _ bool) {
		if out.err == nil && word != "" {
			out.err = t.model.encode(out, word)
		}
	}
	for i := len(t.preTokenizers) - 1; i >= 0; i-- {
		split, next := t.preTokenizers[i], word
		word = func(text string, first bool) {
			if out.err == nil && text != "" {
				out.fail(split(text, first, next))
			}
		}
	}
	t.added.raw.split(out, text, first, func(text string, first bool) {
		text, err := t.normalize(text)
		out.fail(err)
		t.added.normalized.split(out, text, first, word)
	})

	ids, err := out.ids, out.err
	if len(text) <= maxPooledText {
		out.ids, out.err = nil, nil
		outputs.Put(out)
	}
	return ids, err
}

func (out *output) fail(err error) {
	if out.err == nil {
		out.err = err
	}
}

func (t *Tokenizer) normalize(text string) (_ string, err error) {
	most := maxGrowth*len(text) + maxInsertion
	for _, normalize := range t.normalizers {
		text, err = normalize(text)
		if err != nil {
			return "", err
		}
		if len(text) > most {
			return "", fmt.Errorf("the normalizer makes the text more than %d times as long", maxGrowth)
		}
	}
	return text, nil
}

func checkText(text string) error {
	if len(text) > maxText {
		return fmt.Errorf("the text has %d bytes, and the limit is %d MiB", len(text), maxText>>20)
	}
	if utf8.ValidString(text) {
		return nil
	}
	at := 0
	for {
		r, size := utf8.DecodeRuneInString(text[at:])
		if r == utf8.RuneError && size == 1 {
			return fmt.Errorf("the text is not UTF-8: byte %d is 0x%02x", at+1, text[at])
		}
		at += size
	}
}
