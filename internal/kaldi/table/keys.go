package table

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
)

// keySet numbers keys in the order they are added. It takes about 12 bytes a key beyond the key itself,
// and holds no pointers for the garbage collector to follow.
type keySet struct {
	text  []byte
	ends  []uint32 // where each key ends in text
	slots []uint32 // a hash table, at most three-quarters full, of key numbers plus one
}

var keySeed = maphash.MakeSeed()

func (s *keySet) bytes(i int) []byte {
	if i == 0 {
		return s.text[:s.ends[0]]
	}
	return s.text[s.ends[i-1]:s.ends[i]]
}

// slot returns the slot that holds key, or the empty one where it belongs.
func (s *keySet) slot(key []byte) *uint32 {
	mask := uint64(len(s.slots) - 1)
	for at := maphash.Bytes(keySeed, key); ; at++ {
		if slot := &s.slots[at&mask]; *slot == 0 || string(s.bytes(int(*slot-1))) == string(key) {
			return slot
		}
	}
}

func (s *keySet) find(key string) (int, bool) {
	if len(s.slots) == 0 {
		return -1, false
	}
	n := *s.slot([]byte(key))
	return int(n) - 1, n > 0
}

var errDuplicate = errors.New(
	"the key is a duplicate; give each utterance a key of its own, or remove the repeated entry")

func (s *keySet) add(key string) error {
	if int64(len(s.text)+len(key)) > math.MaxUint32 {
		return errors.New("the keys take more than 4 GiB; split the table")
	}
	if 4*len(s.ends) >= 3*len(s.slots) {
		s.slots = make([]uint32, max(16, 2*len(s.slots)))
		for i := range s.ends {
			*s.slot(s.bytes(i)) = uint32(i + 1)
		}
	}
	slot := s.slot([]byte(key))
	if *slot != 0 {
		return errDuplicate
	}
	s.text = append(s.text, key...)
	s.ends = append(s.ends, uint32(len(s.text)))
	*slot = uint32(len(s.ends))
	return nil
}

// checkOrder holds a table to its promise of sorted keys.
func checkOrder(previous, key string) error {
	if key == previous {
		return errDuplicate
	}
	if key < previous {
		return fmt.Errorf(
			`it comes after %s, but the option "s" promises sorted keys; sort with LC_ALL=C, or leave the option out`,
			previous)
	}
	return nil
}
