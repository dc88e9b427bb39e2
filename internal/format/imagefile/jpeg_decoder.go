package imagefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"
)

const jpegTables = 4 // of each kind

// jpegDecoder holds what a JPEG's segments have defined so far.
type jpegDecoder struct {
	frame           *jpegFrame
	quant           [jpegTables]*[64]uint16
	huffman         huffmanTables
	restartInterval int // in minimum coded units, or 0 for none
	scans           int

	jfif, adobe    bool
	adobeTransform byte
}

// decodeAnyJPEG decodes a sequential or progressive JPEG of 8 bits, with any sampling and restart interval, and with
// or without Huffman tables. It rounds and interpolates as libjpeg does. The caller has checked the header.
func decodeAnyJPEG(contents []byte) (image.Image, error) {
	// Zeros at the end are a buffer's padding, which would decode as the rest of a frame that is cut off. The codes of
	// a last, flat unit may be a few zeros too.
	const ownZeros = 4
	contents = contents[:min(len(bytes.TrimRight(contents, "\x00"))+ownZeros, len(contents))]
	d := jpegDecoder{huffman: standardTables()}
	for marker, data := range segments(inMemory(contents)) {
		if marker == endOfImage {
			return d.image()
		}
		_, at, length := data.Outer()
		if err := d.segment(marker, contents[at:at+length], contents[at+length:]); err != nil {
			return nil, err
		}
	}
	if d.frame == nil || !d.frame.complete() { // webcams may leave out the last marker
		return nil, io.ErrUnexpectedEOF
	}
	return d.image()
}

// segment takes in a marker's data. A scan's coefficients are at the start of the rest of the file.
func (d *jpegDecoder) segment(marker byte, b, rest []byte) (err error) {
	const transformAt = 11
	switch {
	case startsFrame(marker) && d.frame != nil:
		return errors.New("it has a second frame")
	case startsFrame(marker):
		d.frame, err = parseFrame(marker, b)
	case marker == defineHuffman:
		return d.huffman.define(b)
	case marker == defineQuantization:
		return d.defineQuantization(b)
	case marker == defineRestart && len(b) != 2:
		return errors.New("its restart interval has the wrong length")
	case marker == defineRestart:
		d.restartInterval = int(binary.BigEndian.Uint16(b))
	case marker == app0 && bytes.HasPrefix(b, []byte("JFIF\x00")):
		d.jfif = true
	case marker == app14 && bytes.HasPrefix(b, []byte("Adobe")) && len(b) > transformAt:
		d.adobe, d.adobeTransform = true, b[transformAt]
	case marker == startOfScan:
		d.scans++
		if err := d.scan(b, rest); err != nil {
			return fmt.Errorf("scan %d: %w", d.scans, err)
		}
	case marker < baselineFrame:
		return fmt.Errorf("it has the unknown marker %#x", marker)
	}
	return err
}

// defineQuantization reads some tables, of 8 or 16 bits (B.2.4.1).
func (d *jpegDecoder) defineQuantization(b []byte) error {
	for len(b) > 0 {
		width, slot := 1+int(b[0]>>4), b[0]&15
		if width > 2 || slot >= jpegTables || len(b) < 1+64*width {
			return errors.New("a quantization table is damaged")
		}
		table := new([64]uint16)
		for i, part := range b[1 : 1+64*width] {
			table[i/width] = table[i/width]<<8 | uint16(part)
		}
		d.quant[slot], b = table, b[1+64*width:]
	}
	return nil
}

// scan decodes one pass over some components.
func (d *jpegDecoder) scan(b, rest []byte) error {
	s, err := parseScan(b, d.frame, &d.huffman)
	if err != nil {
		return err
	}
	for _, c := range s.components {
		if c.blocks != nil {
			continue
		}
		if d.quant[c.quantTable] == nil {
			return fmt.Errorf("quantization table %d is missing", c.quantTable)
		}
		if n := cover(c.size, blockSize); n.X*n.Y > 8*len(rest) { // each takes at least one bit
			return io.ErrUnexpectedEOF
		}
		c.quant, c.blocks = *d.quant[c.quantTable], make([]block, c.stride*d.frame.mcus.Y*c.sampling.Y)
	}
	return s.decode(rest, d.frame.mcus, d.restartInterval)
}

// isYCbCr reports whether the first three of several components are luma and chroma. No part of T.81 says, so this
// goes by JFIF's and Adobe's markers, and then by the components' names.
func (d *jpegDecoder) isYCbCr() bool {
	switch c := d.frame.components; {
	case d.jfif && len(c) == 3:
		return true
	case d.adobe:
		return d.adobeTransform != 0
	default:
		return len(c) == 3 && string([]byte{c[0].id, c[1].id, c[2].id}) != "RGB"
	}
}

func (d *jpegDecoder) image() (image.Image, error) {
	for _, c := range d.frame.components {
		if c.blocks == nil {
			return nil, fmt.Errorf("channel %d has no scan", c.id)
		}
	}
	return d.frame.image(d.isYCbCr()), nil
}
