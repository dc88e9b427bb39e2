package kio

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"strconv"
)

// textDigits is the number of significant digits that Kaldi writes.
const textDigits = 7

// Writer encodes a stream, byte for byte as Kaldi does. It keeps its first error, and writes nothing after it.
type Writer struct {
	// Binary selects the form.
	Binary bool

	dst     io.Writer
	buf     []byte
	flushed int64
	err     error
}

// NewWriter returns a buffered writer to dst.
func NewWriter(dst io.Writer, binary bool) *Writer { return &Writer{Binary: binary, dst: dst} }

// Offset returns the number of bytes written so far, buffered ones included.
func (w *Writer) Offset() int64 { return w.flushed + int64(len(w.buf)) }

// Err returns the first error.
func (w *Writer) Err() error { return w.err }

// Flush writes what is buffered, and returns the first error.
func (w *Writer) Flush() error {
	if w.err == nil && len(w.buf) > 0 {
		_, w.err = w.dst.Write(w.buf)
	}
	w.flushed, w.buf = w.Offset(), w.buf[:0]
	return w.err
}

func (w *Writer) flushIfFull() {
	if len(w.buf) >= maxRead {
		_ = w.Flush() // The error is kept.
	}
}

func (w *Writer) fail(format string, args ...any) {
	w.err = cmp.Or(w.err, fmt.Errorf(format, args...))
}

// Begin starts an object or a file.
func (w *Writer) Begin() {
	if w.Binary {
		w.buf = append(w.buf, binaryMark...)
	}
}

// Token writes a word, such as a key or "<Nnet>", and a space.
func (w *Writer) Token(token string) {
	w.flushIfFull()
	w.buf = append(append(w.buf, token...), ' ')
}

// Text writes s in the text form, and nothing in the binary one.
func (w *Writer) Text(s string) {
	if !w.Binary {
		w.buf = append(w.buf, s...)
	}
}

// Int writes an integer.
func (w *Writer) Int(n int32) {
	w.flushIfFull()
	if w.Binary {
		w.buf = binary.LittleEndian.AppendUint32(append(w.buf, 4), uint32(n))
	} else {
		w.buf = append(strconv.AppendInt(w.buf, int64(n), 10), ' ')
	}
}

func (w *Writer) count(n int) {
	if n > math.MaxInt32 {
		w.fail("the size %d is too large for Kaldi's formats", n)
	}
	w.Int(int32(n))
}

// Float writes a number.
func (w *Writer) Float(x float32) {
	if w.Binary {
		w.Int(int32(math.Float32bits(x)))
	} else {
		w.textFloat(float64(x))
	}
}

func (w *Writer) textFloat(x float64) {
	w.flushIfFull()
	w.buf = append(AppendFloat(w.buf, x, textDigits), ' ')
}

// AppendFloat appends x with the given number of significant digits, as a C++ stream prints it.
func AppendFloat(b []byte, x float64, digits int) []byte {
	switch {
	case math.IsNaN(x):
		return append(b, "nan"...)
	case math.IsInf(x, 1):
		return append(b, "inf"...)
	case math.IsInf(x, -1):
		return append(b, "-inf"...)
	}
	return strconv.AppendFloat(b, x, 'g', digits, 64)
}

// Bool writes T or F.
func (w *Writer) Bool(b bool) {
	c := byte('F')
	if b {
		c = 'T'
	}
	w.buf = append(w.buf, c)
	w.Text(" ")
}

// IntList writes a list of integers in the form that models use.
func (w *Writer) IntList(list []int32) {
	if w.Binary {
		w.count(len(list))
		for _, n := range list {
			w.buf = binary.LittleEndian.AppendUint32(w.buf, uint32(n))
		}
		return
	}
	w.Text("[ ")
	for _, n := range list {
		w.Int(n)
	}
	w.Text("]\n")
}
