package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Element is ONNX's number for an element type.
type Element int

var (
	dtypes = map[Element]ir.DType{
		1: ir.F32, 2: ir.U8, 6: ir.I32, 7: ir.I64, 9: ir.Bool, 10: ir.F16, 11: ir.F64, 16: ir.BF16,
		3: ir.I8, 4: ir.U16, 5: ir.I16, 21: ir.U4, 22: ir.I4,
	}
	signed = map[Element]ir.DType{12: ir.I32, 13: ir.I64}
	others = map[Element]string{
		0: "undefined", 8: "string", 12: "uint32", 13: "uint64", 14: "complex64",
		15: "complex128", 17: "float8e4m3fn", 18: "float8e4m3fnuz", 19: "float8e5m2", 20: "float8e5m2fnuz",
		23: "float4e2m1", 24: "float8e8m0", 25: "uint2", 26: "int2",
	}
)

// DType returns kiln's type, which is invalid if it has none.
func (e Element) DType() ir.DType { return dtypes[e] }

// Signed returns, for uint32 and uint64, which kiln lacks, its signed type of that width.
func (e Element) Signed() ir.DType { return signed[e] }

func (e Element) String() string {
	if d := e.DType(); d.Valid() {
		return d.String()
	}
	if name, ok := others[e]; ok {
		return name
	}
	return "number " + strconv.Itoa(int(e))
}

// Tensor is a constant. Its data is aligned and row-major, and is left out if no type of kiln's can hold it.
type Tensor struct {
	Name    string
	Element Element
	ir.Type
	Data []byte
	// Location names the external file that holds the data, if any.
	Location string
}

// ParseTensor reads a file that holds one tensor.
func ParseTensor(data []byte) (*Tensor, error) {
	r := &reader{in: bufio.NewReader(bytes.NewReader(data))}
	t := r.tensor(whole(len(data)))
	return t, r.err
}

// listed gives the encoding of each field that lists a tensor's elements as numbers.
var listed = map[int]protowire.Type{4: fixed32, 5: varint, 7: varint, 10: fixed64, 11: varint}

func (r *reader) tensor(message field) *Tensor {
	t, where, external := &Tensor{}, map[string]string{}, false
	var list elements
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			for length := range r.numbers(f, varint) {
				t.Shape = append(t.Shape, int(length))
				if len(t.Shape) > MaxRank {
					r.fail("a tensor has more than %d axes", MaxRank)
				}
			}
		case 2:
			t.Element = Element(r.integer(f))
		case 4, 5, 7, 10, 11:
			r.list(f, t, &list)
		case 8:
			t.Name = r.text(f)
		case 9:
			t.Data = r.bytes(f)
		case 13:
			var pair [3]string
			for part := range r.fields(f) {
				pair[part.number%3] = r.text(part)
			}
			where[pair[1]] = pair[2]
		case 14:
			external = r.integer(f) == 1
		}
	}
	t.DType = t.Element.DType()
	stored := ir.Type{DType: cmp.Or(t.DType, t.Element.Signed()), Shape: t.Shape}
	if r.err != nil || !stored.DType.Valid() {
		t.Data = nil
		return t
	}
	err, nibbles := t.Shape.Check(), t.DType == ir.I4 || t.DType == ir.U4
	size := stored.Bytes()
	if nibbles {
		size -= size / 2
	}
	switch {
	case err != nil:
	case external:
		t.Location = where["location"]
		t.Data, err = r.external(where, int64(size))
	default:
		if len(t.Data) == 0 {
			t.Data = list.narrowed(stored.DType.Size())
		}
		if len(t.Data) != size {
			err = fmt.Errorf("%v takes %d bytes, but it has %d", stored, size, len(t.Data))
		}
	}
	if err != nil {
		r.fail("tensor %q: %w", t.Name, err)
	} else if nibbles {
		packed := t.Data
		t.Data = raw.Make(t.Bytes())
		for i := range t.Data {
			t.Data[i] = byte(t.DType.Wrap(int64(packed[i/2] >> (i % 2 * 4))))
		}
	}
	for i := 0; t.DType == ir.Bool && i < len(t.Data); i++ {
		t.Data[i] = min(t.Data[i], 1)
	}
	return t
}

// elements holds the low bytes of each number that a tensor lists: all eight, if they come before its type.
type elements struct {
	data  []byte
	width int
}

// list adds the numbers of a field. It makes room for many at once, where the shape has said how many there are.
func (r *reader) list(f field, t *Tensor, e *elements) {
	e.width = cmp.Or(e.width, t.Element.DType().Size(), 8)
	expected := max(min(t.Shape.Size(), f.end-r.at), 1)
	var word [8]byte
	for bits := range r.numbers(f, listed[f.number]) {
		if len(e.data)+e.width > cap(e.data) {
			e.data = append(raw.Make(max(2*len(e.data), r.believed(expected)*e.width))[:0], e.data...)
		}
		binary.LittleEndian.PutUint64(word[:], bits)
		e.data = append(e.data, word[:e.width]...)
	}
}

// narrowed returns the low size bytes of each element.
func (e *elements) narrowed(size int) []byte {
	if e.width <= size {
		return e.data
	}
	data := e.data[:0]
	for element := range slices.Chunk(e.data, e.width) {
		data = append(data, element[:size]...)
	}
	return data
}
