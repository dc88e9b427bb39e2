package data

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/kiln/kiln"
)

var idxTypes = map[byte]stored{
	0x08: {kind: 'u', width: 1}, 0x09: {kind: 'i', width: 1}, 0x0b: {kind: 'i', width: 2},
	0x0c: {kind: 'i', width: 4}, 0x0d: {kind: 'f', width: 4}, 0x0e: {kind: 'f', width: 8},
}

// ReadIDX reads an array in MNIST's format, gzipped or not, of up to 8 axes and 64 GiB. Signed integers become Int32.
func ReadIDX(r io.Reader) (*kiln.Array, error) { return parseStream(r, "ReadIDX", parseIDX) }

func parseIDX(s *stream) (*kiln.Array, error) {
	magic, err := s.next(4, "the header")
	if err != nil {
		return nil, err
	}
	t, known := idxTypes[magic[2]]
	if magic[0] != 0 || magic[1] != 0 || !known {
		return nil, fmt.Errorf("it is not an IDX file: it starts with %q", magic)
	}
	lengths, err := s.next(4*int(magic[3]), "the header")
	if err != nil {
		return nil, err
	}
	for length := range slices.Chunk(lengths, 4) {
		t.shape = append(t.shape, int(binary.BigEndian.Uint32(length)))
	}
	t.bigEndian = true
	return t.read(s)
}
