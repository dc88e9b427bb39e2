package audio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

const sourceBuffer = 32 << 10

// A source is the bytes of a recording. A failure to read looks like their end, and is kept for [source.failure].
type source struct {
	input  stickyReader
	buffer *bufio.Reader
	pos    int64 // Of the next byte, from the recording's first.

	seeker     io.Seeker // Nil for a stream.
	base, size int64     // Where the recording starts in seeker, and its length.
}

// A stickyReader repeats its first error.
type stickyReader struct {
	r   io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
	}
	return n, s.err
}

func newSource(r io.Reader) *source {
	s := &source{input: stickyReader{r: r}}
	s.buffer = bufio.NewReaderSize(&s.input, sourceBuffer)
	seeker, ok := r.(io.Seeker)
	if !ok {
		return s
	}
	base, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return s // A pipe has the method, and fails.
	}
	end, err := seeker.Seek(0, io.SeekEnd)
	if err != nil {
		return s
	}
	_, s.input.err = seeker.Seek(base, io.SeekStart)
	if end > base {
		s.seeker, s.base, s.size = seeker, base, end-base
	}
	return s
}

func (s *source) seekable() bool { return s.seeker != nil }

// failure returns the error that ended the bytes early, if one did.
func (s *source) failure() error {
	switch err := s.input.err; {
	case err == io.EOF: //nolint:errorlint // Only the plain value is an end.
		return nil
	case errors.Is(err, io.EOF): // It must not pass for one.
		return fmt.Errorf("%s: %w", err.Error(), io.ErrUnexpectedEOF)
	default:
		return err
	}
}

// peek returns the next n bytes, or all that are left. They are valid until the next peek or move.
func (s *source) peek(n int) []byte {
	if n > s.buffer.Size() {
		s.buffer = bufio.NewReaderSize(s.buffer, 2*n)
	}
	b, err := s.buffer.Peek(n)
	if s.input.err == nil {
		s.input.err = err
	}
	return b
}

// at reports whether the next bytes are one of the texts.
func (s *source) at(texts ...string) bool {
	for _, text := range texts {
		if bytes.Equal(s.peek(len(text)), []byte(text)) {
			return true
		}
	}
	return false
}

func (s *source) ended() bool { return len(s.peek(1)) == 0 }

// skip moves on by n bytes, or to the end.
func (s *source) skip(n int64) {
	if s.seekable() && n > int64(s.buffer.Buffered()) {
		s.moveTo(s.pos + min(n, s.size-s.pos))
		return
	}
	for n > 0 && !s.ended() {
		step, _ := s.buffer.Discard(int(min(n, int64(s.buffer.Buffered())))) // What is buffered cannot fail.
		s.pos += int64(step)
		n -= int64(step)
	}
}

// skipPart moves past a part of the file that has size bytes, all of which must be there.
func (s *source) skipPart(name string, size int64) error {
	start := s.pos
	s.skip(size)
	if s.pos-start < size {
		return errorAt(start, "the file ends inside %s of %d bytes", name, size)
	}
	return nil
}

// skipToSync moves on by at least a byte, towards the next one of all ones. Frames of FLAC and MP3 start with that.
func (s *source) skipToSync() {
	const stride = 1024
	s.skip(1)
	before, _, _ := bytes.Cut(s.peek(stride), []byte{0xff})
	s.skip(int64(len(before)))
}

// moveTo goes to any byte of a seekable source.
func (s *source) moveTo(pos int64) {
	if s.failure() == nil {
		_, s.input.err = s.seeker.Seek(s.base+pos, io.SeekStart)
	}
	s.buffer.Reset(&s.input)
	s.pos = pos
}

// skipID3 moves past any ID3v2 tags, which programs put before all three formats.
func (s *source) skipID3() error {
	const headerSize, hasFooter = 10, 0x10
	for {
		h := s.peek(headerSize)
		if len(h) < headerSize || string(h[:3]) != "ID3" || h[3] > 4 || h[6]|h[7]|h[8]|h[9] >= 0x80 {
			return nil
		}
		size := headerSize + (int64(h[6])<<21 | int64(h[7])<<14 | int64(h[8])<<7 | int64(h[9]))
		if h[3] == 4 && h[5]&hasFooter != 0 {
			size += headerSize
		}
		if err := s.skipPart("an ID3 tag", size); err != nil {
			return err
		}
	}
}

func (s *source) atTag() bool { return startsWithTag(s.peek(16)) }

// startsWithTag reports whether data starts with a tag of a kind that follows audio.
func startsWithTag(data []byte) bool {
	return slices.ContainsFunc([]string{"TAG", "ID3", "APETAGEX", "LYRICSBEGIN"}, func(magic string) bool {
		return bytes.HasPrefix(data, []byte(magic))
	})
}
