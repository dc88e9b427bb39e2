package imagefile

import (
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
)

const (
	tagWidth         = 256
	tagHeight        = 257
	tagBitsPerSample = 258
	tagCompression   = 259
	tagPhotometric   = 262
	tagOrientation   = 274
	tagSamples       = 277
	tagPlanar        = 284
	tagPredictor     = 317
	tagTileWidth     = 322
	tagExtraSamples  = 338
	tagXMP           = 700

	typeShort, typeLong = 3, 4

	entrySize = 12
)

// directory is the first table of tags in a TIFF, or in EXIF data, which has the same layout.
type directory struct {
	file
	order interface {
		binary.ByteOrder
		binary.AppendByteOrder
	}
	// An entry is a tag, a type, a count, and four bytes with the values or, if those are longer, their offset.
	entries map[uint16][]byte
}

// readDirectory returns the entries that are whole, even with an error.
func readDirectory(f file) (directory, error) {
	d := directory{f, binary.LittleEndian, map[uint16][]byte{}}
	start := f.bytes(0, 8)
	switch {
	case len(start) < 8:
		return d, io.ErrUnexpectedEOF
	case string(start[:2]) == "MM":
		d.order = binary.BigEndian
	case string(start[:2]) != "II":
		return d, errors.New("it names no byte order")
	}
	at := int64(d.order.Uint32(start[4:]))
	count := f.bytes(at, 2)
	if len(count) < 2 {
		return d, io.ErrUnexpectedEOF
	}
	for entry := range slices.Chunk(f.bytes(at+2, entrySize*int64(d.order.Uint16(count))), entrySize) {
		if len(entry) < entrySize {
			return d, io.ErrUnexpectedEOF
		}
		d.entries[d.order.Uint16(entry)] = entry
	}
	return d, nil
}

// values returns the bytes of a tag's values, and the size of each. Types other than whole numbers count as bytes.
func (d directory) values(tag uint16) (_ file, size int64) {
	entry := d.entries[tag]
	if entry == nil {
		return d.part(0, 0), 1
	}
	size = 1
	switch d.order.Uint16(entry[2:]) {
	case typeShort:
		size = 2
	case typeLong:
		size = 4
	}
	length := size * int64(d.order.Uint32(entry[4:]))
	if length <= 4 {
		return inMemory(entry[8 : 8+length]), size
	}
	return d.part(int64(d.order.Uint32(entry[8:])), length), size
}

// number returns a tag's first value, or 0 if it has none.
func (d directory) number(tag uint16) int {
	values, size := d.values(tag)
	switch b := values.bytes(0, size); len(b) {
	case 1:
		return int(b[0])
	case 2:
		return int(d.order.Uint16(b))
	case 4:
		return int(d.order.Uint32(b))
	}
	return 0
}

// set gives a tag one value.
func (d directory) set(tag uint16, value int) {
	entry := d.order.AppendUint16(d.order.AppendUint16(nil, tag), typeLong)
	d.entries[tag] = d.order.AppendUint32(d.order.AppendUint32(entry, 1), uint32(value))
}

// rewrite returns the TIFF with d in place of its directory. That lies past the longest file, where pixels that are
// cut off do not run into it.
func (d directory) rewrite() *io.SectionReader {
	table := d.order.AppendUint16(nil, uint16(len(d.entries)))
	for _, tag := range slices.Sorted(maps.Keys(d.entries)) {
		table = append(table, d.entries[tag]...)
	}
	start := d.order.AppendUint32(d.bytes(0, 4), tableAt)
	return io.NewSectionReader(rewritten{d.file, inMemory(start), inMemory(table)}, 0, tableAt+int64(len(table)))
}

const tableAt = 2 * maxBytes

// rewritten is a TIFF with another start, and a table at tableAt.
type rewritten struct{ original, start, table file }

func (r rewritten) ReadAt(p []byte, offset int64) (int, error) {
	switch {
	case offset >= tableAt:
		return r.table.ReadAt(p, offset-tableAt)
	case offset < r.start.Size():
		return r.start.ReadAt(p, offset)
	}
	return r.original.ReadAt(p, offset)
}
