package data

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/kiln/kiln/internal/raw"
)

// stream is the contents of a file, unzipped if need be, and the place that has been reached in them.
type stream struct {
	r      *bufio.Reader
	offset int
}

// parseStream applies parse to all of r. An error starts with r's name, if it has one.
func parseStream[T any](r io.Reader, function string, parse func(*stream) (T, error)) (result T, err error) {
	if r == nil {
		return result, fmt.Errorf("%s: the reader is nil", function)
	}
	s, err := newStream(r)
	if err == nil {
		result, err = parse(s)
	}
	if err != nil {
		return *new(T), fmt.Errorf("%s: %w", nameOf(r, function), err)
	}
	return result, nil
}

func parseFile[T any](path string, parse func(*stream) (T, error)) (T, error) {
	file, err := os.Open(path)
	if err != nil {
		return *new(T), err
	}
	defer file.Close()
	return parseStream(file, path, parse)
}

func nameOf(r io.Reader, otherwise string) string {
	if file, ok := r.(*os.File); ok && file != nil {
		return file.Name()
	}
	return otherwise
}

func newStream(r io.Reader) (*stream, error) {
	s := &stream{r: bufio.NewReader(r)}
	start, err := s.r.Peek(3)
	if string(start) != "\x1f\x8b\x08" {
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return s, err
	}
	unzipped, err := gzip.NewReader(s.r)
	if err != nil {
		return nil, s.failure("the gzip header", err)
	}
	s.r = bufio.NewReader(unzipped)
	return s, nil
}

// next returns n bytes, aligned for any element. Its buffer grows only as they arrive.
func (s *stream) next(n int, what string) ([]byte, error) {
	var contents []byte
	for len(contents) < n {
		size := n
		for size > 1<<16 && size/2 > len(contents) { // so that the last growth, too, starts from a half
			size /= 2
		}
		grown := raw.Make(size)
		got, err := io.ReadFull(s.r, grown[copy(grown, contents):])
		s.offset += got
		if err != nil {
			return nil, s.failure(what, err)
		}
		contents = grown
	}
	return contents, nil
}

// more reports whether anything is left. Reaching the end is what tests a gzip checksum.
func (s *stream) more() (bool, error) {
	_, err := s.r.Peek(1)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, s.failure("the end", err)
	}
	return err == nil, nil
}

func (s *stream) failure(what string, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("byte %d: it is cut off in %s", s.offset, what)
	}
	return fmt.Errorf("byte %d, in %s: %w", s.offset, what, err)
}
