package kio

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var errPosterior = errors.New("found a posterior in place of a vector of integers")

// cellCount reads the length that starts a binary alignment or posterior.
func (r *Reader) cellCount(want string) (int, error) {
	if c, err := r.Peek(); err == nil && c != 4 {
		if tag, _ := r.PeekToken(); kindOfTag(tag) != "" {
			return 0, fmt.Errorf("found a %s of real numbers in place of %s", kindOfTag(tag), want)
		}
	}
	return r.count()
}

// endInts catches a posterior, which looks like a vector of integers that runs on past its length.
// It does not wait for a stream to tell.
func (r *Reader) endInts() error {
	if (r.buffered() > 0 || r.at != nil && r.fill(1)) && isWidth(r.buf[r.pos]) {
		return errPosterior
	}
	return nil
}

func isWidth(c byte) bool { return c == 4 || c == 8 }

// ReadInts reads a table's vector of integers, such as an alignment, into v.
func ReadInts(r *Reader, v *[]int32) error {
	if !r.Binary {
		return readTextInts(r, v)
	}
	n, err := r.cellCount("a vector of integers")
	if err != nil {
		return err
	}
	b, err := r.take(cell * int64(n))
	if err != nil {
		return fmt.Errorf("in a vector of %d integers: %w", n, err)
	}
	ints := resized(*v, n)
	*v = ints
	for i := range ints {
		if b[cell*i] != 4 {
			return fmt.Errorf("element %d of %d is not a 32-bit integer", i+1, n)
		}
		ints[i] = int32(binary.LittleEndian.Uint32(b[cell*i+1:]))
	}
	return r.endInts()
}

func readTextInts(r *Reader, v *[]int32) error {
	for *v = (*v)[:0]; ; {
		c, err := r.peekInLine()
		if err != nil || c == '\n' {
			return err
		}
		if c == '[' {
			return errors.New(`found "[", which starts a posterior, a vector or a matrix, in place of bare integers`)
		}
		*v, err = r.appendInt(*v)
		if err != nil {
			return err
		}
	}
}

func (r *Reader) skipBinaryInts() (int, error) {
	n, err := r.cellCount("a vector of integers")
	if err != nil {
		return 0, err
	}
	if err := r.discard(cell * int64(n)); err != nil {
		return 0, fmt.Errorf("in a vector of %d integers: %w", n, err)
	}
	return n, r.endInts()
}

// WriteInts writes a table's vector of integers.
func WriteInts(w *Writer, v []int32) {
	if w.Binary {
		w.count(len(v))
	}
	for _, n := range v {
		w.Int(n)
	}
	w.Text("\n")
}
