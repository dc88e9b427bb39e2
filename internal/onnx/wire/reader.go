package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kiln/kiln/internal/raw"
)

const (
	varint  = protowire.VarintType
	fixed32 = protowire.Fixed32Type
	fixed64 = protowire.Fixed64Type
)

// reader walks Protocol Buffers messages in one pass over a stream, so that a tensor's bytes are only ever in the
// tensor. After its first error it yields nothing more.
type reader struct {
	in           *bufio.Reader
	at           int // how many bytes have been read
	err          error
	items, nodes int

	path   string           // of the model's file, if it has one
	taken  map[string]int64 // how many bytes have come from each external file
	loaded int64            // bytes from external files
}

// field is a number, or else bytes that lie next in the stream.
type field struct {
	number int
	typ    protowire.Type
	bits   uint64
	end    int // of the bytes
}

// whole stands for a stream as a field. The stream has at most size bytes, and may end after any of its own fields.
func whole(size int) field { return field{typ: protowire.BytesType, end: size} }

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) malformed() { r.fail("it is cut off, malformed or not an ONNX model") }

// advance notes the result of a read.
func (r *reader) advance(n int, err error) {
	r.at += n
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		r.malformed()
	} else if err != nil {
		r.fail("%w", err)
	}
}

func (r *reader) ended() bool {
	_, err := r.in.Peek(1)
	return errors.Is(err, io.EOF)
}

// fields yields the fields of a message, and passes over the bytes that the caller leaves.
func (r *reader) fields(message field) iter.Seq[field] {
	return func(yield func(field) bool) {
		r.length(message)
		for r.at < message.end && r.err == nil && (message.number != 0 || !r.ended()) {
			number, typ := protowire.DecodeTag(r.number(varint, message))
			f, length := field{number: int(number), typ: typ}, uint64(0)
			if typ == protowire.BytesType {
				length = r.number(varint, message)
			} else {
				f.bits = r.number(typ, message)
			}
			if number < protowire.MinValidNumber || length > uint64(message.end-r.at) {
				r.malformed()
			}
			f.end = r.at + int(length)
			if r.err != nil || !yield(f) || r.err != nil {
				return
			}
			r.advance(r.in.Discard(f.end - r.at))
		}
	}
}

// number reads a number that lies inside a field.
func (r *reader) number(typ protowire.Type, inside field) uint64 {
	data, err := r.in.Peek(min(binary.MaxVarintLen64, inside.end-r.at))
	bits, n := consumeNumber(data, typ)
	if n < 0 {
		r.advance(0, err)
		r.malformed()
		return 0
	}
	r.advance(r.in.Discard(n))
	return bits
}

func consumeNumber(data []byte, typ protowire.Type) (bits uint64, n int) {
	switch typ {
	case varint:
		return protowire.ConsumeVarint(data)
	case fixed64:
		return protowire.ConsumeFixed64(data)
	case fixed32:
		word, n := protowire.ConsumeFixed32(data)
		return uint64(word), n
	}
	return 0, -1
}

// count adds an item. Each takes far more memory than its bytes in the file.
func (r *reader) count() {
	r.items++
	if r.items > MaxItems {
		r.fail("it has more than %d nodes, attributes, numbers in attributes, names and tensors", MaxItems)
	}
}

// length counts a field of bytes as an item, and returns how many it has.
func (r *reader) length(f field) int {
	r.count()
	if f.typ != protowire.BytesType {
		r.malformed()
	}
	return f.end - r.at
}

// believed returns for how many of n promised items to make room. A stream may be cut off, so that is at most 16 times
// what has arrived, and the steps up to n together take a fifteenth more than n.
func (r *reader) believed(n int) int {
	const growth, first = 16, 1 << 16
	for n > growth*r.at+first {
		n /= growth
	}
	return n
}

// bytes reads a field into aligned memory.
func (r *reader) bytes(f field) (data []byte) {
	for n := r.length(f); len(data) < n && r.err == nil; {
		grown := raw.Make(r.believed(n))
		r.advance(io.ReadFull(r.in, grown[copy(grown, data):]))
		data = grown
	}
	return data
}

func (r *reader) text(f field) string { return string(r.bytes(f)) }

func (r *reader) integer(f field) int {
	if f.typ != varint {
		r.malformed()
	}
	return int(f.bits)
}

// numbers yields the elements of a repeated field, packed or not.
func (r *reader) numbers(f field, typ protowire.Type) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if f.typ == typ {
			yield(f.bits)
			return
		}
		r.length(f)
		for r.at < f.end {
			bits := r.number(typ, f)
			if r.err != nil || !yield(bits) {
				return
			}
		}
	}
}
