package tokenizer

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// bpe is byte-pair encoding: a word starts as its characters, and neighbours merge in the order of a learned list.
type bpe struct {
	vocab  *vocabulary
	merges map[[2]int32]merge
	latin  [0x180]int32 // the ids of the first characters, which include the byte-level alphabet
	bytes  *byteTable   // for byte fallback

	unknown        string // with none, a character that has no token is dropped
	prefix, suffix string // on each character but the first; on the last
	fuseUnknown    bool
	wholeWords     bool // a word that is a token is not merged up to
}

type merge struct{ rank, id int32 }

// A mergeList has the two tokens of each merge in turn.
type mergeList struct{ stringList }

// UnmarshalJSONFrom reads an array of merges, each of which is "a b" or ["a", "b"].
func (l *mergeList) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	err := expect(d, '[')
	for err == nil && d.PeekKind() != ']' {
		if d.PeekKind() == '[' {
			err = l.readPair(d)
		} else {
			err = l.readLine(d)
		}
	}
	if err != nil {
		return err
	}
	return expect(d, ']')
}

func (l *mergeList) readPair(d *jsontext.Decoder) error {
	if err := expect(d, '['); err != nil {
		return err
	}
	for range 2 {
		if err := l.read(d); err != nil {
			return err
		}
	}
	return expect(d, ']')
}

func (l *mergeList) readLine(d *jsontext.Decoder) error {
	start := len(l.text)
	if err := l.read(d); err != nil {
		return err
	}
	line := l.text[start:]
	if bytes.Count(line, []byte(" ")) != 1 {
		return fmt.Errorf("the merge %.60q is not two tokens with a space between", line)
	}
	space := start + bytes.IndexByte(line, ' ')
	l.text = slices.Delete(l.text, space, space+1)
	l.ends = append(l.ends[:len(l.ends)-1], int32(space), int32(len(l.text)))
	return nil
}

func newBPE(s *step, vocab *vocabulary, list *mergeList) *bpe {
	m := &bpe{
		vocab:       vocab,
		merges:      make(map[[2]int32]merge, len(list.ends)/2),
		unknown:     optional(s, "unk_token", ""),
		prefix:      s.insertion("continuing_subword_prefix", ""),
		suffix:      s.insertion("end_of_word_suffix", ""),
		fuseUnknown: optional(s, "fuse_unk", false),
		wholeWords:  optional(s, "ignore_merges", false),
	}
	if optional(s, "dropout", 0.0) != 0 {
		s.fail(fmt.Errorf(`the setting "dropout" is %w`, errUnsupported))
	}
	if optional(s, "byte_fallback", false) {
		m.bytes = vocab.byteTokens()
	}
	for r := range m.latin {
		m.latin[r] = vocab.lookup(string(rune(r)))
	}
	var joined []byte
	for i := 0; i < len(list.ends); i += 2 {
		left, right := list.text[list.start(i):list.ends[i]], list.text[list.ends[i]:list.ends[i+1]]
		joined = append(append(joined[:0], left...), bytes.TrimPrefix(right, []byte(m.prefix))...)
		var ids [3]int32
		for k, token := range [3][]byte{left, right, joined} {
			id, ok := vocab.ids[string(token)]
			if !ok {
				s.fail(fmt.Errorf("merge %d needs the token %.60q, which the vocabulary lacks", i/2+1, token))
				return m
			}
			ids[k] = id
		}
		m.merges[[2]int32{ids[0], ids[1]}] = merge{rank: int32(i / 2), id: ids[2]}
	}
	return m
}

// A symbol is a token of a word that is being merged.
type symbol struct {
	id         int32
	prev, next int32 // absent at the word's ends
	merge      merge // with the next symbol; its rank is absent if there is none
}

func (m *bpe) encode(out *output, word string) error {
	if m.wholeWords {
		id, ok := m.vocab.ids[word]
		if ok {
			out.ids = append(out.ids, id)
			return nil
		}
	}
	start := len(out.ids)
	if err := m.spell(out, word); err != nil {
		return err
	}
	if len(out.ids)-start > 1 {
		m.mergeFrom(out, start)
	}
	return nil
}

// spell appends a token for each character of a word.
func (m *bpe) spell(out *output, word string) error {
	plain, afterUnknown := m.prefix == "" && m.suffix == "", false
	for at, r := range word {
		if plain && int(r) < len(m.latin) && m.latin[r] != absent {
			out.ids, afterUnknown = append(out.ids, m.latin[r]), false
			continue
		}
		token := out.spelling[:0]
		if at > 0 {
			token = append(token, m.prefix...)
		}
		token = utf8.AppendRune(token, r)
		if at+utf8.RuneLen(r) == len(word) {
			token = append(token, m.suffix...)
		}
		out.spelling = token

		id, known := m.vocab.ids[string(token)]
		switch {
		case known:
			out.ids, afterUnknown = append(out.ids, id), false
		case m.bytes.covers(token):
			for _, b := range token {
				out.ids, afterUnknown = append(out.ids, m.bytes[b]), false
			}
		case m.unknown == "", afterUnknown && m.fuseUnknown:
		default:
			id = m.vocab.lookup(m.unknown)
			if id == absent {
				return fmt.Errorf("the vocabulary has neither %q nor its unk_token, %q", r, m.unknown)
			}
			out.ids, afterUnknown = append(out.ids, id), true
		}
	}
	return nil
}

// mergeFrom merges out.ids[start:] until no merge applies: the lowest rank first, and of equals the leftmost.
func (m *bpe) mergeFrom(out *output, start int) {
	symbols, queue := slices.Grow(out.symbols[:0], len(out.ids)-start), &out.queue
	for i, id := range out.ids[start:] {
		symbols = append(symbols, symbol{id: id, prev: int32(i - 1), next: int32(i + 1)})
	}
	symbols[len(symbols)-1].next = absent
	consider := func(at int32) {
		s := &symbols[at]
		s.merge.rank = absent
		if s.next == absent {
			return
		}
		found, ok := m.merges[[2]int32{s.id, symbols[s.next].id}]
		if ok {
			s.merge = found
			queue.push(found.rank, at)
		}
	}
	for at := range symbols {
		consider(int32(at))
	}
	for len(*queue) > 0 {
		rank, at := queue.pop()
		s := &symbols[at]
		if s.merge.rank != rank { // it or its neighbour has merged since
			continue
		}
		gone := &symbols[s.next]
		s.id, s.next, gone.merge.rank = s.merge.id, gone.next, absent
		if s.next != absent {
			symbols[s.next].prev = at
		}
		if s.prev != absent {
			consider(s.prev)
		}
		consider(at)
	}
	out.ids, out.symbols = out.ids[:start], symbols
	for at := int32(0); at != absent; at = symbols[at].next {
		out.ids = append(out.ids, symbols[at].id)
	}
}

// A mergeQueue is a heap of merges to try, each with its rank in the high half and its place in the low half.
// container/heap would allocate for each.
type mergeQueue []uint64

// Four children to a node halve the cache misses on a long word.
const heapChildren = 4

func (q *mergeQueue) push(rank, at int32) {
	key := uint64(rank)<<32 | uint64(at)
	*q = append(*q, key)
	heap := *q
	i := len(heap) - 1
	for i > 0 && heap[(i-1)/heapChildren] > key {
		heap[i], i = heap[(i-1)/heapChildren], (i-1)/heapChildren
	}
	heap[i] = key
}

func (q *mergeQueue) pop() (rank, at int32) {
	heap, n := *q, len(*q)-1
	top, key := heap[0], heap[n]
	i := 0
	for {
		least, leastKey := i, key
		for child := heapChildren*i + 1; child < min(n, heapChildren*(i+1)+1); child++ {
			if heap[child] < leastKey {
				least, leastKey = child, heap[child]
			}
		}
		heap[i] = leastKey
		if least == i {
			break
		}
		i = least
	}
	*q = heap[:n]
	return int32(top >> 32), int32(top)
}
