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
	file, err := NewReader(r)
	if err != nil {
		return nil, nil, err
	}
	if n := len(file.spans); n > 0 && backend.CheckHostMemory(int64(file.spans[n-1].end)) != nil {
		const format = "safetensors: by its header it has %d MiB of tensors, which is more than this machine's memory"
		return nil, nil, fmt.Errorf(format, file.spans[n-1].end>>20)
	}
	for i, s := range file.spans {
		data, err := file.src.take(s.end - s.begin)
		if err := s.check(data, err); err != nil {
			return nil, nil, err
		}
		file.Tensors[i].Data = data
	}
	return file.Tensors, file.Metadata, nil
}

// Reader reads a stream's tensors a piece at a time.
type Reader struct {
	// Tensors are in the order of their data, which they lack.
	Tensors  []Tensor
	Metadata map[string]string

	src    *source
	spans  []span
	next   int
	buffer []byte
}

// NewReader reads a stream's header.
func NewReader(r io.Reader) (*Reader, error) {
	file := &Reader{src: &source{r: r}}
	var err error
	file.spans, file.Metadata, err = readHeader(file.src)
	if err != nil {
		return nil, fmt.Errorf("safetensors: %w", err)
	}
	file.Tensors = make([]Tensor, len(file.spans))
	for i, s := range file.spans {
		file.Tensors[i] = s.Tensor
	}
	return file, nil
}

// Next reads the next tensor's data, and gives it to use in pieces that are multiples of unit bytes. A piece is good
// until use returns.
func (r *Reader) Next(unit int, use func(piece []byte)) error {
	const pieceBytes = 1 << 18
	s := r.spans[r.next]
	r.next++
	for have, size := 0, s.end-s.begin; have < size; {
		n := min(max(pieceBytes/unit, 1)*unit, size-have)
		if len(r.buffer) < n {
			r.buffer = raw.Make(n)
		}
		got, err := io.ReadFull(r.src.r, r.buffer[:n])
		have += got
		if err := s.check(r.buffer[:n], cutOff(err, have, size)); err != nil {
			return err
		}
		use(r.buffer[:n])
	}
	return nil
}

// check returns what is wrong with some of the tensor's data, or with reading it.
func (s span) check(data []byte, reading error) error {
	if reading != nil {
		return fmt.Errorf("safetensors: tensor %q: %w", s.Name, reading)
	}
	if s.DType == "BOOL" && slices.ContainsFunc(data, func(b byte) bool { return b > 1 }) {
		return fmt.Errorf("safetensors: tensor %q is BOOL but holds a value other than 0 and 1", s.Name)
	}
	return nil
}

func cutOff(err error, have, want int) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the file is cut off after %d of %d bytes: %w", have, want, io.ErrUnexpectedEOF)
	}
	return err
}

func readHeader(src *source) ([]span, map[string]string, error) {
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
	return parseHeader(header)
}

func notSafetensors(prefix []byte) error {
	switch {
	case bytes.HasPrefix(prefix, []byte("PK\x03\x04")):
		return errors.New("this is a zip file, such as torch.save writes; " +
			"save the weights with safetensors.torch.save_file")
	case bytes.HasPrefix(prefix, []byte("version ")):
		return errors.New(`this looks like a Git LFS pointer; fetch the weights with "git lfs pull"`)
	}
	return fmt.Errorf("not a safetensors file: it starts with %q, which is no header length up to %d",
		prefix, maxHeader)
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
	slices.SortStableFunc(spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end))
	})
	next := 0
	for _, s := range spans {
		if s.begin != next {
			return nil, nil, fmt.Errorf("tensor %q starts at byte %d, but the data before it ends at %d",
				s.Name, s.begin, next)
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
		return span{}, fmt.Errorf("tensor %q has data_offsets %.60s; want a start and an end",
			name, fmt.Sprint(e.Offsets))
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
		if err != nil {
			return nil, cutOff(err, have+got, n)
		}
		buf = grown
	}
	return buf, nil
}
