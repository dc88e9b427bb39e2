package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// unigram cuts a word into the tokens whose scores have the highest sum.
type unigram struct {
	vocab        *vocabulary
	reach        reach
	bytes        *byteTable // for byte fallback
	unknown      int32
	unknownScore float64
}

// An unknown character scores this much less than the least likely token, as in SentencePiece.
const unknownPenalty = 10

func newUnigram(s *step, vocab *vocabulary) *unigram {
	m := &unigram{vocab: vocab, unknown: optional(s, "unk_id", absent)}
	if len(vocab.scores) == 0 {
		s.fail(errors.New("the vocabulary must list tokens with their scores"))
		return m
	}
	if m.unknown < absent || int(m.unknown) >= len(vocab.scores) {
		s.fail(fmt.Errorf("no token has the unk_id, %d", m.unknown))
	}
	if optional(s, "byte_fallback", false) {
		m.bytes = vocab.byteTokens()
	}
	m.unknownScore = slices.Min(vocab.scores) - unknownPenalty
	for _, token := range vocab.tokens {
		m.reach.add(token)
	}
	return m
}

// roundAsRust changes scores in their last bit, to those that Hugging Face's Rust library reads: it rounds a number's
// digits to a float, and only then divides by a power of ten. That decides between paths that would tie, such as
// "a aa" and "aa a".
func roundAsRust(scores []float64) {
	var buffer [32]byte
	for i, score := range scores {
		whole, fraction, _ := bytes.Cut(strconv.AppendFloat(buffer[:0], math.Abs(score), 'f', -1, 64), []byte("."))
		digits, err := strconv.ParseUint(string(whole)+string(fraction), 10, 64)
		if err == nil {
			scores[i] = math.Copysign(float64(digits)/math.Pow10(len(fraction)), score)
		}
	}
}

// A path is the best way found to some place in a word: its score, and its last token.
type path struct {
	score    float64
	id, size int32
}

func (p *path) offer(score float64, id int32, size int) {
	if p.size == 0 || score > p.score {
		*p = path{score, id, int32(size)}
	}
}

func (m *unigram) encode(out *output, word string) error {
	paths := m.search(out, word)
	start := len(out.ids)
	for end := len(word); end > 0; {
		if paths[end].id != m.unknown {
			out.ids = append(out.ids, paths[end].id)
			end -= int(paths[end].size)
			continue
		}
		from := end // unknown characters in a row are one token
		for from > 0 && paths[from].id == m.unknown {
			from -= int(paths[from].size)
		}
		out.spelling = append(out.spelling[:0], word[from:end]...)
		id, known := m.vocab.ids[word[from:end]]
		switch {
		case known:
			out.ids = append(out.ids, id)
		case m.bytes.covers(out.spelling):
			for _, b := range slices.Backward(out.spelling) {
				out.ids = append(out.ids, m.bytes[b])
			}
		case m.unknown == absent:
			return fmt.Errorf("the vocabulary has neither %.20q nor an unk_id", word[from:end])
		default:
			out.ids = append(out.ids, m.unknown)
		}
		end = from
	}
	slices.Reverse(out.ids[start:])
	return nil
}

// search returns the best path to each byte of a word at which a character ends, by Viterbi's method.
func (m *unigram) search(out *output, word string) []path {
	paths := slices.Grow(out.paths[:0], len(word)+1)[:len(word)+1]
	clear(paths)
	out.paths = paths
	for at, r := range word {
		rest, score, first := word[at:], paths[at].score, utf8.RuneLen(r)
		for size, longest := first, m.reach.of(rest); size <= longest; size++ {
			if size < len(rest) && !utf8.RuneStart(rest[size]) {
				continue
			}
			id, ok := m.vocab.ids[rest[:size]]
			if ok {
				paths[at+size].offer(score+m.vocab.scores[id], id, size)
			} else if size == first {
				paths[at+size].offer(score+m.unknownScore, m.unknown, size)
			}
		}
	}
	return paths
}
