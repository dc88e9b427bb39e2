package kio

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Codecs that read the features of other toolkits, and write as [Matrices] does.
var (
	// HTK reads uncompressed parameter files.
	HTK = foreignMatrices(readHTK)
	// Sphinx reads big-endian files of 13 values a frame.
	Sphinx = foreignMatrices(readSphinx)
)

func foreignMatrices(read func(*Reader, *Matrix) error) *Codec[Matrix] {
	c := matrices[float32]()
	c.read, c.skipBinary, c.foreign = read, nil, true
	c.write = func(w *Writer, m *Matrix) {
		w.Begin()
		WriteMatrix(w, m)
	}
	return c
}

// AsHTK returns a codec that writes HTK's parameter files too, with a kind and a period in units of 100 ns.
func AsHTK(kind uint16, period uint32) *Codec[Matrix] {
	c := foreignMatrices(readHTK)
	c.write = func(w *Writer, m *Matrix) {
		if !w.Binary || 4*m.Cols > math.MaxInt16 {
			w.fail("HTK's files are binary, and have up to %d values a frame", math.MaxInt16/4)
			return
		}
		w.buf = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(w.buf, uint32(m.Rows)), period)
		w.buf = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(w.buf, uint16(4*m.Cols)), kind)
		for _, x := range m.Data {
			w.flushIfFull()
			w.buf = binary.BigEndian.AppendUint32(w.buf, math.Float32bits(x))
		}
	}
	return c
}

func readHTK(r *Reader, m *Matrix) error {
	const (
		baseKind                        = 0o77
		waveform, reflection, discrete  = 0, 5, 10
		compressed, checksum, quantised = 0o2000, 0o10000, 0o40000
	)
	header, err := r.take(12)
	if err != nil {
		return err
	}
	frames, bytes := int32(binary.BigEndian.Uint32(header)), int16(binary.BigEndian.Uint16(header[8:]))
	kind := binary.BigEndian.Uint16(header[10:])
	switch base := kind & baseKind; {
	case frames < 0 || bytes < 4 || bytes%4 != 0:
		return fmt.Errorf("this is no HTK file of floats: its header gives %d frames of %d bytes", frames, bytes)
	case kind&(compressed|quantised) != 0 || base == waveform || base == reflection || base == discrete:
		return fmt.Errorf(
			"HTK's parameter kind %#o is compressed, quantised or not floats; convert the file with HCopy", kind)
	}
	if err := r.bigEndianMatrix(m, int(frames), int(bytes/4)); err != nil || kind&checksum == 0 {
		return err
	}
	return r.discard(2)
}

func readSphinx(r *Reader, m *Matrix) error {
	const width = 13
	header, err := r.take(4)
	if err != nil {
		return err
	}
	count := int32(binary.BigEndian.Uint32(header))
	if count < 0 || count%width != 0 {
		return fmt.Errorf("this is no big-endian Sphinx file of %d values a frame: its header gives %d values",
			width, count)
	}
	return r.bigEndianMatrix(m, int(count/width), width)
}

func (r *Reader) bigEndianMatrix(m *Matrix, rows, cols int) error {
	if err := checkValues(int64(rows) * int64(cols)); err != nil {
		return fmt.Errorf("in %d frames of %d values: %w", rows, cols, err)
	}
	body, err := r.take(4 * int64(rows) * int64(cols))
	if err != nil {
		return err
	}
	if rows == 0 {
		cols = 0
	}
	*m = Matrix{rows, cols, resized(m.Data, rows*cols)}
	for i := range m.Data {
		m.Data[i] = math.Float32frombits(binary.BigEndian.Uint32(body[4*i:]))
	}
	return nil
}
