package kio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/raw"
)

// Real is an element of a matrix or a vector.
type Real interface{ float32 | float64 }

// Dense is a matrix stored row by row.
type Dense[F Real] struct {
	Rows, Cols int
	Data       []F
}

// Matrix holds features or weights.
type Matrix = Dense[float32]

// Row returns row i, which shares m's memory.
func (m *Dense[F]) Row(i int) []F { return m.Data[i*m.Cols : (i+1)*m.Cols] }

// Check reports whether the data has the length that the shape calls for.
func (m *Dense[F]) Check() error {
	if m.Rows < 0 || m.Cols < 0 || m.Rows > math.MaxInt32 || m.Cols > math.MaxInt32 ||
		int64(m.Rows)*int64(m.Cols) != int64(len(m.Data)) {
		return fmt.Errorf("a %d x %d matrix has %d values", m.Rows, m.Cols, len(m.Data))
	}
	return nil
}

// resized returns s with length n and unspecified contents.
func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

func bitsOf[F Real]() int { return 8 * int(unsafe.Sizeof(F(0))) }

// header is what comes before the values of a binary matrix or vector. A vector has one column.
type header struct {
	tag         string
	rows, cols  int
	low, extent float32 // of a compressed matrix
}

// widths gives the bytes of a value for each tag.
var widths = map[string]int64{"FM": 4, "DM": 8, "CM": 1, "CM2": 2, "CM3": 1, "FV": 4, "DV": 8}

func (h header) bodySize() int64 {
	n := int64(h.rows) * int64(h.cols)
	if h.tag == "CM" {
		n += columnHeader * int64(h.cols)
	}
	return n * widths[h.tag]
}

// header reads the start of a binary object of the wanted kind, "matrix" or "vector".
func (r *Reader) header(want string) (h header, err error) {
	if c, _ := r.Peek(); c == 4 {
		return h, fmt.Errorf("found an alignment, a posterior or a number in place of a %s", want)
	}
	h.tag, err = r.Token()
	if err != nil {
		return h, err
	}
	switch kind := kindOfTag(h.tag); {
	case kind == "":
		return h, fmt.Errorf("found %.20q in place of a %s", h.tag, want)
	case kind != want:
		return h, fmt.Errorf("found a %s in place of a %s", kind, want)
	case kind == "vector":
		h.rows, err = r.count()
		h.cols = 1
		return h, err
	case h.tag[0] == 'C':
		err = r.compressedHeader(&h)
	default:
		h.rows, err = r.count()
		if err == nil {
			h.cols, err = r.count()
		}
	}
	if err == nil && (h.rows < 0 || h.cols < 0 || h.rows > 0 && h.cols == 0) {
		err = fmt.Errorf("found a matrix of the impossible size %d x %d", h.rows, h.cols)
	}
	if err != nil {
		return h, err
	}
	if err := checkValues(int64(h.rows) * int64(h.cols)); err != nil {
		return h, h.explain(err)
	}
	return h, nil
}

func kindOfTag(tag string) string {
	switch {
	case widths[tag] == 0:
		return ""
	case tag[1] == 'V':
		return "vector"
	}
	return "matrix"
}

func readBinary[F Real](r *Reader, want string, m *Dense[F]) error {
	h, err := r.header(want)
	if err != nil {
		return err
	}
	body, err := r.take(h.bodySize())
	if err != nil {
		return h.explain(err)
	}
	data := resized(m.Data, h.rows*h.cols)
	*m = Dense[F]{h.rows, h.cols, data}
	if h.rows == 0 {
		m.Cols = 0
	}
	switch h.tag[0] {
	case 'C':
		decompress(data, h, body)
	case 'F':
		for i := range data {
			data[i] = F(math.Float32frombits(binary.LittleEndian.Uint32(body[4*i:])))
		}
	case 'D':
		for i := range data {
			data[i] = F(math.Float64frombits(binary.LittleEndian.Uint64(body[8*i:])))
		}
	}
	return nil
}

func (h header) explain(err error) error {
	if kindOfTag(h.tag) == "vector" {
		return fmt.Errorf("in a vector of %d values: %w", h.rows, err)
	}
	return fmt.Errorf("in a %d x %d matrix: %w", h.rows, h.cols, err)
}

// skipBinary passes over a binary matrix or vector, and returns its rows or its length.
func (r *Reader) skipBinary(want string) (int, error) {
	h, err := r.header(want)
	if err != nil {
		return 0, err
	}
	if err := r.discard(h.bodySize()); err != nil {
		return 0, h.explain(err)
	}
	return h.rows, nil
}

func readText[F Real](r *Reader, m *Dense[F]) error {
	if err := r.openBracket(); err != nil {
		return err
	}
	*m = Dense[F]{Data: m.Data[:0]}
	for bits := bitsOf[F](); ; {
		c, err := r.peekInLine()
		if r.buffered() == 0 {
			err = r.short()
		}
		if err == nil && c != '\n' && c != ';' && c != ']' {
			var x float64
			x, err = r.textFloat(bits)
			if err == nil {
				err = checkValues(int64(len(m.Data) + 1))
			}
			if err == nil {
				m.Data = append(m.Data, F(x))
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("row %d: %w", m.Rows+1, err)
		}
		r.pos++
		if n := len(m.Data) - m.Rows*m.Cols; n > 0 {
			if m.Rows > 0 && n != m.Cols {
				return fmt.Errorf("row %d has %d values, but the rows before it have %d", m.Rows+1, n, m.Cols)
			}
			m.Rows, m.Cols = m.Rows+1, n
		}
		if c == ']' {
			return nil
		}
	}
}

// ReadMatrix reads a matrix in any stored form into m.
func ReadMatrix[F Real](r *Reader, m *Dense[F]) error {
	if r.Binary {
		return readBinary(r, "matrix", m)
	}
	return readText(r, m)
}

// ReadVector reads a vector in any stored form into v.
func ReadVector[F Real](r *Reader, v *[]F) (err error) {
	m := Dense[F]{Data: *v}
	if r.Binary {
		err = readBinary(r, "vector", &m)
	} else {
		err = readText(r, &m)
	}
	if err == nil && !r.Binary && m.Rows > 1 {
		err = errors.New("found a matrix in place of a vector")
	}
	*v = m.Data
	return err
}

// WriteMatrix writes m in the precision of its elements.
func WriteMatrix[F Real](w *Writer, m *Dense[F]) {
	if err := m.Check(); err != nil {
		w.fail("%w", err)
		return
	}
	if len(m.Data) == 0 {
		m = &Dense[F]{} // Kaldi has no other empty shape.
	}
	switch {
	case w.Binary:
		writeBinary(w, "M", m.Data, m.Rows, m.Cols)
	case m.Rows == 0:
		w.Text(" [ ]\n")
	default:
		w.Text(" [")
		for i := range m.Rows {
			w.Text("\n  ")
			writeText(w, m.Row(i))
		}
		w.Text("]\n")
	}
}

// WriteVector writes v in the precision of its elements.
func WriteVector[F Real](w *Writer, v []F) {
	if w.Binary {
		writeBinary(w, "V", v, len(v))
		return
	}
	w.Text(" [ ")
	writeText(w, v)
	w.Text("]\n")
}

func writeText[F Real](w *Writer, values []F) {
	for _, x := range values {
		w.textFloat(float64(x))
	}
}

func writeBinary[F Real](w *Writer, kind string, values []F, sizes ...int) {
	tag := "F"
	if bitsOf[F]() == 64 {
		tag = "D"
	}
	w.Token(tag + kind)
	for _, n := range sizes {
		w.count(n)
	}
	for part := range slices.Chunk(raw.Bytes(values), maxRead) { // every machine that kiln builds for is little-endian
		copy(w.extend(len(part)), part)
	}
}

// extend returns the next n bytes of the output, for the caller to fill.
func (w *Writer) extend(n int) []byte {
	w.flushIfFull()
	w.buf = slices.Grow(w.buf, n)[:len(w.buf)+n]
	return w.buf[len(w.buf)-n:]
}
