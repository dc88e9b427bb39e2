package tokenizer

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// A charsMap is SentencePiece's precompiled normalizer: a trie, stored as a double array, from characters to their
// replacements.
type charsMap struct {
	units        []trieUnit
	replacements string // each ends with a zero byte
}

// A trieUnit is a node, or a leaf that holds the offset of a replacement.
type trieUnit uint32

const leafBit = 1 << 31

func (u trieUnit) label() uint32 { return uint32(u) & (leafBit | 0xff) }
func (u trieUnit) hasLeaf() bool { return u&(1<<8) != 0 }

// children returns the base at which a node's children are, relative to the node.
func (u trieUnit) children() uint32 {
	if u&(1<<9) != 0 {
		return uint32(u) >> 10 << 8
	}
	return uint32(u) >> 10
}

func newCharsMap(table []byte) (*charsMap, error) {
	damaged := errors.New(`"precompiled_charsmap" is damaged`)
	if len(table) < 4 {
		return nil, damaged
	}
	size, table := binary.LittleEndian.Uint32(table), table[4:]
	if size < 4 || size%4 != 0 || uint64(size) > uint64(len(table)) || !utf8.Valid(table[size:]) {
		return nil, damaged
	}
	m := &charsMap{units: make([]trieUnit, size/4), replacements: string(table[size:])}
	for i := range m.units {
		m.units[i] = trieUnit(binary.LittleEndian.Uint32(table[4*i:]))
	}
	for replacement := range strings.SplitSeq(m.replacements, "\x00") {
		if len(replacement) > maxInsertion {
			return nil, damaged
		}
	}
	return m, nil
}

func (m *charsMap) unit(at uint32) trieUnit {
	if uint64(at) >= uint64(len(m.units)) {
		return leafBit | (leafBit - 1) // which matches no byte, and is no replacement
	}
	return m.units[at]
}

// lookup returns the replacement of the shortest entry that a text starts with.
func (m *charsMap) lookup(text string) (replacement string, ok bool) {
	at := m.units[0].children()
	for i := 0; i < len(text) && text[i] != 0; i++ {
		at ^= uint32(text[i])
		node := m.unit(at)
		if node.label() != uint32(text[i]) {
			break
		}
		at ^= node.children()
		if !node.hasLeaf() {
			continue
		}
		offset := int(m.unit(at) &^ leafBit)
		if offset >= len(m.replacements) || !utf8.RuneStart(m.replacements[offset]) {
			break
		}
		replacement, _, _ = strings.Cut(m.replacements[offset:], "\x00")
		return replacement, true
	}
	return "", false
}

// Hugging Face's library looks up a grapheme of up to this many bytes whole, and a longer one by its characters.
const wholeGrapheme = 5

func (m *charsMap) normalize(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	for each := graphemes.FromString(text); each.Next(); {
		grapheme := each.Value()
		if len(grapheme) > 1 && len(grapheme) <= wholeGrapheme {
			replacement, ok := m.lookup(grapheme)
			if ok {
				b.WriteString(replacement)
				continue
			}
		}
		for at, r := range grapheme {
			replacement, ok := m.lookup(grapheme[at : at+utf8.RuneLen(r)])
			if ok {
				b.WriteString(replacement)
			} else {
				b.WriteRune(r)
			}
		}
	}
	return b.String()
}
