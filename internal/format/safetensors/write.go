package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Write writes tensors and optional metadata. The bytes do not depend on the order of tensors: wider
// types come first, which aligns every tensor in the file, and names break ties.
// Nothing is written unless all the tensors are valid.
func Write(w io.Writer, tensors []Tensor, metadata map[string]string) error {
	data := map[string][]byte{}
	for _, t := range tensors {
		if err := t.checkSize(len(t.Data)); err != nil {
			return fmt.Errorf("safetensors: %w", err)
		}
		data[t.Name] = t.Data
	}
	return WriteEach(w, tensors, metadata, func(name string) ([]byte, error) { return data[name], nil })
}

// WriteEach is [Write] for tensors whose data is fetched, one at a time, as it is written.
func WriteEach(w io.Writer, tensors []Tensor, metadata map[string]string, fetch func(string) ([]byte, error)) error {
	tensors = slices.SortedFunc(slices.Values(tensors), func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(elementSize[b.DType], elementSize[a.DType]), cmp.Compare(a.Name, b.Name))
	})
	header, err := encodeHeader(tensors, metadata)
	if err == nil {
		_, err = w.Write(header)
	}
	for i := 0; err == nil && i < len(tensors); i++ {
		var data []byte
		data, err = fetch(tensors[i].Name)
		if err == nil {
			_, err = w.Write(data)
		}
	}
	if err != nil {
		return fmt.Errorf("safetensors: %w", err)
	}
	return nil
}

// encodeHeader returns the header behind its length, padded to a multiple of 8 bytes.
func encodeHeader(tensors []Tensor, metadata map[string]string) ([]byte, error) {
	fields := make(map[string]any, len(tensors)+1)
	if len(metadata) > 0 {
		fields[metadataKey] = metadata
	}
	offset := 0
	for _, t := range tensors {
		if t.Name == metadataKey || !utf8.ValidString(t.Name) {
			return nil, fmt.Errorf("a tensor cannot be named %q", t.Name)
		}
		if _, taken := fields[t.Name]; taken {
			return nil, fmt.Errorf("two tensors are named %q", t.Name)
		}
		size := cmp.Or(len(t.Data), ir.Shape(t.Shape).Size()*elementSize[t.DType])
		fields[t.Name] = entry{t.DType, append([]int{}, t.Shape...), []int{offset, offset + size}}
		offset += size
	}
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	text = append(text, bytes.Repeat([]byte(" "), -len(text)&7)...)
	if len(text) > maxHeader {
		return nil, fmt.Errorf("the header takes %d bytes, and the format allows %d", len(text), maxHeader)
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), nil
}
