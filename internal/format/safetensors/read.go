package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/raw"
)

// Read returns the tensors of a safetensors stream in the order of their data, and its metadata, if any.
// It reads no further than the last tensor.
func Read(r io.Reader) ([]Tensor, map[string]string, error) {
	tensors, metadata, err := read(&source{r: r})
	if err != nil {
		return nil, nil, fmt.Errorf("safetensors: %w", err)
	}
	return tensors, metadata, nil
}

func read(src *source) ([]Tensor, map[string]string, error) {
	prefix, err := src.take(8)
	if err != nil {
		return nil, nil, fmt.Errorf("the header's length: %w", err)
	}
	size := binary.LittleEndian.Uint64(prefix)
	if size > maxHeader {
		return nil, nil, notSafetensors(prefix)
	}
	header, err := src.take(int(size))
	if err != nil {
		return nil, nil, fmt.Errorf("the header: %w", err)
	}
	spans, metadata, err := parseHeader(header)
	if err != nil {
		return nil, nil, err
	}
	if n := len(spans); n > 0 && backend.CheckHostMemory(int64(spans[n-1].end)) != nil {
		return nil, nil, fmt.Errorf("by its header it has %d MiB of tensors, which is more than this machine's memory", spans[n-1].end>>20)
	}
	tensors := make([]Tensor, len(spans))
	for i, s := range spans {
		if s.Data, err = src.take(s.end - s.begin); err != nil {
			return nil, nil, fmt.Errorf("tensor %q: %w", s.Name, err)
		}
		if s.DType == "BOOL" && slices.ContainsFunc(s.Data, func(b byte) bool { return b > 1 }) {
			return nil, nil, fmt.Errorf("tensor %q is BOOL but holds a value other than 0 and 1", s.Name)
		}
		tensors[i] = s.Tensor
	}
	return tensors, metadata, nil
}

func notSafetensors(prefix []byte) error {
	switch {
	case bytes.HasPrefix(prefix, []byte("PK\x03\x04")):
		return errors.New("this is a zip file, such as torch.save writes; save the weights with safetensors.torch.save_file")
	case bytes.HasPrefix(prefix, []byte("version ")):
		return errors.New(`this looks like a Git LFS pointer; fetch the weights with "git lfs pull"`)
	}
	return fmt.Errorf("not a safetensors file: it starts with %q, which is no header length up to %d", prefix, maxHeader)
}

// span is a tensor and the place of its bytes.
type span struct {
	Tensor
	begin, end int
}

// parseHeader returns spans that follow one another from offset 0 without gap or overlap.
func parseHeader(header []byte) (spans []span, metadata map[string]string, err error) {
	dec := json.NewDecoder(bytes.NewReader(header))
	if open, _ := dec.Token(); open != json.Delim('{') || !json.Valid(header) {
		return nil, nil, errors.New("the header is not a JSON object")
	}
	seen := map[string]bool{}
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return nil, nil, fmt.Errorf("the header: %w", err)
		}
		name, _ := key.(string)
		if seen[name] {
			return nil, nil, fmt.Errorf("the header names %q twice", name)
		}
		seen[name] = true
		if name == metadataKey {
			if err := dec.Decode(&metadata); err != nil {
				return nil, nil, fmt.Errorf("the metadata must map strings to strings: %w", err)
			}
			continue
		}
		s, err := parseEntry(dec, name)
		if err != nil {
			return nil, nil, err
		}
		spans = append(spans, s)
	}
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end)) })
	next := 0
	for _, s := range spans {
		if s.begin != next {
			return nil, nil, fmt.Errorf("tensor %q starts at byte %d, but the data before it ends at %d", s.Name, s.begin, next)
		}
		next = s.end
	}
	return spans, metadata, nil
}

func parseEntry(dec *json.Decoder, name string) (span, error) {
	var e entry
	if err := dec.Decode(&e); err != nil {
		return span{}, fmt.Errorf("tensor %q: %w", name, err)
	}
	if e.Shape == nil {
		return span{}, fmt.Errorf("tensor %q has no shape", name)
	}
	if len(e.Offsets) != 2 || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
		return span{}, fmt.Errorf("tensor %q has data_offsets %.60s; want a start and an end", name, fmt.Sprint(e.Offsets))
	}
	s := span{Tensor{Name: name, DType: e.DType, Shape: e.Shape}, e.Offsets[0], e.Offsets[1]}
	return s, s.checkSize(s.end - s.begin)
}

// source hands out a stream's bytes, never allocating much more than the stream has delivered so far.
type source struct {
	r       io.Reader
	arrived int
}

func (s *source) take(n int) ([]byte, error) {
	buf := []byte{}
	for len(buf) < n {
		grown := raw.Make(min(n, max(1<<20, 4*s.arrived)))
		have := copy(grown, buf)
		got, err := io.ReadFull(s.r, grown[have:])
		s.arrived += got
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("the file is cut off after %d of %d bytes: %w", have+got, n, io.ErrUnexpectedEOF)
		}
		if err != nil {
			return nil, err
		}
		buf = grown
	}
	return buf, nil
}
