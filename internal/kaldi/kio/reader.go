package kio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
)

const (
	// minRead is the first read after a jump, which may want no more than a header; maxRead is for running on.
	minRead = 2 << 10
	maxRead = 64 << 10
	// maxLine bounds a line of a list or a prototype.
	maxLine = 16 << 20
)

// maxValues bounds one object, whose values Kaldi counts in 32 bits. Tests lower it.
var maxValues int64 = math.MaxInt32

// checkValues keeps a damaged size from drawing all the rest of a large archive into memory.
func checkValues(n int64) error {
	if n > maxValues {
		return fmt.Errorf("it is damaged, or over the limit of %d values", maxValues)
	}
	return nil
}

// ErrCutOff reports data that ends inside an object. It matches [io.ErrUnexpectedEOF] too.
var ErrCutOff error = cutOff{}

type cutOff struct{}

func (cutOff) Error() string { return "the data is cut off" }
func (cutOff) Unwrap() error { return io.ErrUnexpectedEOF }

// Reader decodes a stream. The zero value is ready for [Reader.ResetAt].
type Reader struct {
	// Binary tells which form is being read. [Reader.Begin] sets it.
	Binary bool

	stream io.Reader   // the source, unless
	at     io.ReaderAt // this is,
	size   int64       // which ends here
	buf    []byte      // buf[pos:] is unread
	pos    int
	end    int64 // offset in the source of the end of buf
	ahead  int   // how much the next read asks for, at least
	err    error // why the source has no more
}

// NewReader returns a buffered reader of src.
func NewReader(src io.Reader) *Reader { return &Reader{stream: src, ahead: maxRead} }

// ResetAt points r at offset in a source of the given size, and keeps its buffer.
// Such a reader skips an object without reading its values.
func (r *Reader) ResetAt(src io.ReaderAt, offset, size int64) {
	*r = Reader{at: src, size: size, buf: r.buf[:0], end: offset, ahead: minRead}
}

// Offset returns the place in the source of the next unread byte.
func (r *Reader) Offset() int64 { return r.end - int64(r.buffered()) }

func (r *Reader) buffered() int { return len(r.buf) - r.pos }

// fill reports whether n unread bytes could be buffered. If not, r.err says why.
func (r *Reader) fill(n int) bool { return r.buffered() >= n || r.refill(n) }

func (r *Reader) refill(n int) bool {
	for idle := 0; r.buffered() < n && r.err == nil; {
		if r.pos > 0 {
			r.buf, r.pos = r.buf[:copy(r.buf, r.buf[r.pos:])], 0
		}
		have := len(r.buf)
		want := min(max(n-have, r.ahead), max(cap(r.buf)-have, 3*have, maxRead))
		if have+want > cap(r.buf) {
			r.buf = append(make([]byte, 0, max(have+want, 2*have)), r.buf...)
		}
		got := r.read(r.buf[have : have+want])
		r.buf, r.end, r.ahead = r.buf[:have+got], r.end+int64(got), min(2*r.ahead, maxRead)
		idle++
		if got > 0 {
			idle = 0
		} else if idle == 100 && r.err == nil {
			r.err = io.ErrNoProgress
		}
	}
	return r.buffered() >= n
}

func (r *Reader) read(p []byte) (n int) {
	switch {
	case r.stream != nil:
		n, r.err = r.stream.Read(p)
	case r.end < r.size:
		n, r.err = r.at.ReadAt(p[:min(int64(len(p)), r.size-r.end)], r.end)
	default:
		r.err = io.EOF
	}
	return n
}

// short is the error for a fill that failed inside an object.
func (r *Reader) short() error { return inside(r.err) }

// inside turns the end of the data into an error.
func inside(err error) error {
	if errors.Is(err, io.EOF) {
		return ErrCutOff
	}
	return err
}

// Err returns what has stopped the source from giving more, unless that is its end.
func (r *Reader) Err() error {
	if errors.Is(r.err, io.EOF) {
		return nil
	}
	return r.err
}

// take returns the next n bytes, which are valid until the next read.
func (r *Reader) take(n int64) ([]byte, error) {
	if n > math.MaxInt || r.at != nil && n > r.size-r.Offset() {
		return nil, ErrCutOff
	}
	if !r.fill(int(n)) {
		return nil, r.short()
	}
	r.pos += int(n)
	return r.buf[r.pos-int(n) : r.pos], nil
}

// discard passes over n bytes, without reading them if the source allows it.
func (r *Reader) discard(n int64) error {
	if r.at != nil && n > int64(r.buffered()) {
		if n > r.size-r.Offset() {
			return ErrCutOff
		}
		binary := r.Binary
		r.ResetAt(r.at, r.Offset()+n, r.size)
		r.Binary = binary
		return nil
	}
	for n > 0 {
		if !r.fill(1) {
			return r.short()
		}
		step := min(n, int64(r.buffered()))
		r.pos += int(step)
		n -= step
	}
	return nil
}

// skipPrefix consumes prefix if it comes next. It waits for a byte only while those before it match.
func (r *Reader) skipPrefix(prefix string) bool {
	for i := range len(prefix) {
		if !r.fill(i+1) || r.buf[r.pos+i] != prefix[i] {
			return false
		}
	}
	r.pos += len(prefix)
	return true
}

// Begin starts an object or a file: it consumes the mark of the binary form, if any, and sets r.Binary.
func (r *Reader) Begin() error {
	r.skipPrefix(byteOrderMark)
	r.Binary = r.skipPrefix(binaryMark)
	if !r.Binary && r.buffered() > 0 && r.buf[r.pos] == 0 {
		if r.buffered() == 1 {
			return r.short()
		}
		return errors.New("no Kaldi object starts here")
	}
	return nil
}

// Line returns the next line without the spaces around it or a byte-order mark, or [io.EOF].
// The bytes are valid until the next read.
func (r *Reader) Line() ([]byte, error) {
	n := 0
	for r.fill(n + 1) {
		if i := bytes.IndexByte(r.buf[r.pos+n:], '\n'); i >= 0 {
			return r.cutLine(n + i + 1), nil
		}
		n = r.buffered()
		if n > maxLine {
			return nil, fmt.Errorf("a line is longer than %d bytes", maxLine)
		}
	}
	if n == 0 || r.Err() != nil {
		return nil, r.err
	}
	return r.cutLine(n), nil
}

func (r *Reader) cutLine(n int) []byte {
	r.pos += n
	return bytes.Trim(bytes.TrimPrefix(r.buf[r.pos-n:r.pos], []byte(byteOrderMark)), Spaces)
}

// Window returns the next n bytes, or as many as there are, without consuming them. They are valid until the next read.
func (r *Reader) Window(n int) []byte {
	r.fill(n)
	return r.buf[r.pos:][:min(n, r.buffered())]
}
