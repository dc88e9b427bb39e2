package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

const (
	magic                   = "kilnckpt"
	version, shardedVersion = 2, 3
	// maxSections leaves one for each of a million workers.
	maxSections = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// errVersion is the cause of the error for a file that is sound, but that this code cannot read.
var errVersion = errors.New("upgrade kiln")

// Section is bytes, in pieces.
type Section [][]byte

// Write keeps p itself, which must therefore never change. That spares a copy of a model's weights.
func (s *Section) Write(p []byte) (int, error) {
	*s = append(*s, p)
	return len(p), nil
}

func encode(w io.Writer, version uint32, sections []Section) error {
	pieces := Section{binary.LittleEndian.AppendUint32([]byte(magic), version)}
	for _, s := range sections {
		var size uint64
		for _, piece := range s {
			size += uint64(len(piece))
		}
		pieces = append(append(pieces, binary.LittleEndian.AppendUint64(nil, size)), s...)
	}
	var sum uint32
	for _, piece := range pieces {
		sum = crc32.Update(sum, castagnoli, piece)
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return binary.Write(w, binary.LittleEndian, sum)
}

// Version returns the version of a file that [Decode] accepts.
func Version(file []byte) int { return int(binary.LittleEndian.Uint32(file[len(magic):])) }

// Decode checks a file, and returns its sections, which share its memory.
func Decode(file []byte) (sections [][]byte, err error) {
	const start = len(magic) + 4
	end := len(file) - crc32.Size
	switch {
	case end < start:
		return nil, fmt.Errorf("it is cut off after %d bytes", len(file))
	case !bytes.HasPrefix(file, []byte(magic)):
		return nil, errors.New("it does not begin as a checkpoint does")
	case crc32.Checksum(file[:end], castagnoli) != binary.LittleEndian.Uint32(file[end:]):
		return nil, errors.New("its checksum is wrong, so it is cut off or has been changed")
	}
	if found := Version(file); found < 1 || found > shardedVersion {
		return nil, fmt.Errorf("it is of version %d, and this kiln reads up to %d: %w",
			found, shardedVersion, errVersion)
	}
	for rest := file[start:end]; len(rest) > 0; {
		if len(sections) == maxSections {
			return nil, fmt.Errorf("it is over the limit of %d sections", maxSections)
		}
		if len(rest) < 8 || binary.LittleEndian.Uint64(rest) > uint64(len(rest)-8) {
			return nil, fmt.Errorf("section %d goes past its end", len(sections))
		}
		size := 8 + int(binary.LittleEndian.Uint64(rest))
		sections, rest = append(sections, rest[8:size]), rest[size:]
	}
	return sections, nil
}
