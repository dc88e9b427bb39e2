package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Element is ONNX's number for an element type.
type Element int

var (
	dtypes = map[Element]ir.DType{1: ir.F32, 2: ir.U8, 6: ir.I32, 7: ir.I64, 9: ir.Bool, 10: ir.F16, 11: ir.F64, 16: ir.BF16}
	others = map[Element]string{
		0: "undefined", 3: "int8", 4: "uint16", 5: "int16", 8: "string", 12: "uint32", 13: "uint64", 14: "complex64",
		15: "complex128", 17: "float8e4m3fn", 18: "float8e4m3fnuz", 19: "float8e5m2", 20: "float8e5m2fnuz",
		21: "uint4", 22: "int4", 23: "float4e2m1",
	}
)

// DType returns kiln's type, which is invalid if it has none.
func (e Element) DType() ir.DType { return dtypes[e] }

func (e Element) String() string {
	if d := e.DType(); d.Valid() {
		return d.String()
	}
	if name, ok := others[e]; ok {
		return name
	}
	return "number " + strconv.Itoa(int(e))
}

// Tensor is a constant. Its data is aligned and row-major, and is left out if kiln lacks its element type.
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
var listed = map[int]protowire.Type{4: fixed32, 5: varint, 7: varint, 10: fixed64}

func (r *reader) tensor(message field) *Tensor {
	t, where, external := &Tensor{}, map[string]string{}, false
	var list elements
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			for length := range r.numbers(f, varint) {
				if t.Shape = append(t.Shape, int(length)); len(t.Shape) > MaxRank {
					r.fail("a tensor has more than %d axes", MaxRank)
				}
			}
		case 2:
			t.Element = Element(r.integer(f))
		case 4, 5, 7, 10:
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
	if t.DType = t.Element.DType(); r.err != nil || !t.DType.Valid() {
		t.Data = nil
		return t
	}
	err := t.Shape.Check()
	switch {
	case err != nil:
	case external:
		t.Location = where["location"]
		t.Data, err = r.external(where, int64(t.Bytes()))
	default:
		if len(t.Data) == 0 {
			t.Data = list.narrowed(t.DType.Size())
		}
		if len(t.Data) != t.Bytes() {
			err = fmt.Errorf("%v takes %d bytes, but it has %d", t.Type, t.Bytes(), len(t.Data))
		}
	}
	if err != nil {
		r.fail("tensor %q: %w", t.Name, err)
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

// rereads is how many times over a model's tensors may cover an external file, which tied weights do.
const rereads = 4

func (r *reader) external(where map[string]string, size int64) ([]byte, error) {
	name := path.Clean(where["location"])
	if r.folder == nil {
		return nil, fmt.Errorf("it is in the file %q, and the model has no folder", name)
	}
	if !fs.ValidPath(name) {
		return nil, fmt.Errorf("its file %q is outside the model's folder", name)
	}
	info, err := fs.Stat(r.folder, name)
	if err != nil {
		return nil, err
	}
	span := map[string]int64{"offset": 0, "length": size}
	for _, key := range []string{"offset", "length"} {
		if text, ok := where[key]; ok {
			if span[key], err = strconv.ParseInt(text, 10, 64); err != nil || span[key] < 0 {
				return nil, fmt.Errorf("its %s is %q", key, text)
			}
		}
	}
	if r.unread == nil {
		r.unread = map[string]int64{}
	}
	if _, met := r.unread[name]; !met {
		r.unread[name] = rereads * info.Size()
	}
	r.loaded += size
	switch r.unread[name] -= size; {
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%q is not a plain file", name)
	case span["length"] != size:
		return nil, fmt.Errorf("it takes %d bytes, but its length is %d", size, span["length"])
	case size > info.Size()-span["offset"]:
		return nil, fmt.Errorf("%q is cut off: it has %d bytes, and %d are needed from %d on", name, info.Size(), size, span["offset"])
	case r.unread[name] < 0:
		return nil, fmt.Errorf("the tensors in %q add up to more than %d times its size", name, rereads)
	case backend.CheckHostMemory(r.loaded) != nil:
		return nil, fmt.Errorf("with it the weights take %d MiB, which is more than this machine's memory", r.loaded>>20)
	}
	file, err := r.folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	at, ok := file.(io.ReaderAt)
	if !ok {
		return nil, errors.New("its file cannot be read at an offset")
	}
	data := raw.Make(int(size))
	_, err = io.ReadFull(io.NewSectionReader(at, span["offset"], size), data)
	return data, err
}
