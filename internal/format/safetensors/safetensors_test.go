package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

func file(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

var anyOrder = cmp.Options{cmpopts.EquateEmpty(), cmpopts.SortSlices(func(a, b Tensor) bool { return a.Name < b.Name })}

func TestBytes(t *testing.T) {
	var got bytes.Buffer
	tensors := []Tensor{{"a", "U8", []int{1, 2}, []byte("xy")}, {"b", "F32", nil, []byte("abcd")}}
	if err := Write(&got, tensors, map[string]string{"format": "pt"}); err != nil {
		t.Fatal(err)
	}
	want := file(`{"__metadata__":{"format":"pt"},"a":{"dtype":"U8","shape":[1,2],"data_offsets":[4,6]},`+
		`"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}      `, "abcdxy")
	if !bytes.Equal(got.Bytes(), want) {
		t.Errorf("got  %q\nwant %q", got.Bytes(), want)
	}
	for n := range want {
		if _, _, err := Read(bytes.NewReader(want[:n])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("cut at %d: got %v", n, err)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	tensor := rapid.Custom(func(t *rapid.T) Tensor {
		dtype := rapid.SampledFrom(slices.Sorted(maps.Keys(elementSize))).Draw(t, "dtype")
		shape := rapid.SliceOfN(rapid.IntRange(0, 3), 0, 3).Draw(t, "shape")
		size, top := elementSize[dtype], byte(255)
		for _, dim := range shape {
			size *= dim
		}
		if dtype == "BOOL" {
			top = 1
		}
		return Tensor{
			rapid.String().Draw(t, "name"), dtype, shape,
			rapid.SliceOfN(rapid.ByteMax(top), size, size).Draw(t, "data"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfDistinct(tensor, func(t Tensor) string { return t.Name }).Draw(t, "tensors")
		metadata := rapid.MapOf(rapid.String(), rapid.String()).Draw(t, "metadata")
		var first, second bytes.Buffer
		if err := errors.Join(Write(&first, want, metadata),
			Write(&second, rapid.Permutation(want).Draw(t, "order"), metadata)); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Fatal("the order of the tensors changed the bytes")
		}
		got, gotMetadata, err := Read(iotest.HalfReader(&first))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got, anyOrder) + cmp.Diff(metadata, gotMetadata, anyOrder); diff != "" {
			t.Fatal(diff)
		}
		for _, x := range got {
			if len(x.Data) > 0 && uintptr(unsafe.Pointer(&x.Data[0]))%8 != 0 {
				t.Fatalf("%q is not aligned", x.Name)
			}
		}
	})
}

func TestLargeTensor(t *testing.T) {
	data := make([]byte, 5<<20+3)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	var buf bytes.Buffer
	if err := Write(&buf, []Tensor{{"w", "U8", []int{len(data)}, data}}, nil); err != nil {
		t.Fatal(err)
	}
	if got, _, err := Read(&buf); err != nil || !bytes.Equal(got[0].Data, data) {
		t.Errorf("the data changed; error %v", err)
	}
}

func TestTypesThatKilnLacksAreRead(t *testing.T) {
	for dtype, size := range map[string]int{"U16": 8, "U32": 16, "U64": 32, "F8_E4M3": 4, "F8_E5M2": 4, "F4": 2} {
		header := "{" + record("a", dtype, "4", 0, size) + "," + record("b", "U8", "1", size, size+1) + "}"
		got, _, err := Read(bytes.NewReader(file(header, strings.Repeat("a", size)+"b")))
		if err != nil || len(got) != 2 || got[0].DType != dtype || string(got[1].Data) != "b" {
			t.Errorf("%s: got %v, %v", dtype, got, err)
		}
	}
}

func record(name, dtype, shape string, begin, end int) string {
	return fmt.Sprintf(`%q:{"dtype":%q,"shape":[%s],"data_offsets":[%d,%d]}`, name, dtype, shape, begin, end)
}

var badFiles = map[string][]byte{
	"torch.save":              []byte("PK\x03\x04\x00\x00\x08\x08"),
	"git lfs pull":            []byte("version 1\n"),
	"not a safetensors file":  []byte("hello, world"),
	"not a JSON object":       file(`{"a":`, ""),
	"strings to strings":      file(`{"__metadata__":{"a":1}}`, ""),
	"has no shape":            file(`{"a":null}`, ""),
	`dtype "F128"`:            file("{"+record("a", "F128", "", 0, 16)+"}", ""),
	"whole bytes":             file("{"+record("a", "F4", "3", 0, 2)+"}", "ab"),
	"impossible shape [-1]":   file("{"+record("a", "U8", "-1", 0, 0)+"}", ""),
	"impossible shape [42949": file("{"+record("a", "U8", "4294967296,4294967296", 0, 0)+"}", ""),
	"takes 8 bytes, but has":  file("{"+record("a", "F32", "2", 0, 4)+"}", "abcd"),
	"a start and an end":      file("{"+record("a", "U8", "1", 2, 1)+"}", "ab"),
	"starts at byte 1":        file("{"+record("a", "U8", "1", 1, 2)+"}", "ab"),
	"before it ends at 2":     file("{"+record("a", "U8", "2", 0, 2)+","+record("b", "U8", "1", 1, 2)+"}", "ab"),
	`names "a" twice`:         file("{"+record("a", "U8", "1", 0, 1)+","+record("a", "U8", "1", 1, 2)+"}", "ab"),
	"other than 0 and 1":      file("{"+record("a", "BOOL", "1", 0, 1)+"}", "\x02"),
	`"a": the file is cut`:    file("{"+record("a", "U8", "268435456", 0, 1<<28)+"}", "ab"),
	"this machine's memory":   file("{"+record("a", "U8", "1125899906842624", 0, 1<<50)+"}", "ab"),
	"has 65 axes":             file("{"+record("a", "U8", strings.Repeat("1,", 64)+"1", 0, 1)+"}", "a"),
}

func TestBadFiles(t *testing.T) {
	for want, data := range badFiles {
		fuzztest.Bounded(t, 0, func() {
			if _, _, err := Read(bytes.NewReader(data)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestBadTensors(t *testing.T) {
	for want, tensors := range map[string][]Tensor{
		"two tensors are named": {{"a", "U8", nil, []byte{1}}, {"a", "I8", nil, []byte{1}}},
		"cannot be named":       {{metadataKey, "U8", nil, []byte{1}}},
		"takes 4 bytes":         {{"a", "F32", nil, []byte{1}}},
	} {
		var out bytes.Buffer
		if err := Write(&out, tensors, nil); err == nil || !strings.Contains(err.Error(), want) || out.Len() > 0 {
			t.Errorf("got %v after %d bytes, want %q", err, out.Len(), want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(file("{"+record("a", "F16", "1,1", 0, 2)+`,"__metadata__":{"a":"b"}}`, "ab"))
	for _, data := range badFiles {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var tensors []Tensor
		var metadata map[string]string
		var err error
		fuzztest.Bounded(t, 64*len(data), func() { tensors, metadata, err = Read(bytes.NewReader(data)) })
		if err != nil {
			return
		}
		var buf bytes.Buffer
		if err := Write(&buf, tensors, metadata); err != nil {
			t.Fatal(err)
		}
		if again, _, err := Read(&buf); err != nil || !cmp.Equal(tensors, again, anyOrder) {
			t.Fatalf("got %v, %v; want %v", again, err, tensors)
		}
	})
}
