package table

import (
	"fmt"
	"os"
)

// spool is a temporary file that keeps streams, so that they can be read again in any order.
// It is made at the first write. Writes must not overlap, but reads of what is written may overlap with them.
type spool struct {
	dir     string
	file    *os.File
	size    int64
	removed bool
}

// spoolError is a failure to keep a stream, which says nothing about the stream's data.
type spoolError struct{ err error }

func (e spoolError) Error() string {
	return fmt.Sprintf("keeping the stream in a temporary file: %v; set TMPDIR to a folder with room for it", e.err)
}

func (e spoolError) Unwrap() error { return e.err }

func (s *spool) Write(p []byte) (n int, err error) {
	if s.file == nil {
		s.file, err = os.CreateTemp(s.dir, "kiln-spool-")
		if err != nil {
			return 0, spoolError{err}
		}
		// Where an open file can be removed, not even a kill leaves it behind.
		s.removed = os.Remove(s.file.Name()) == nil
	}
	n, err = s.file.Write(p)
	s.size += int64(n)
	if err != nil {
		return n, spoolError{err}
	}
	return n, nil
}

func (s *spool) ReadAt(p []byte, offset int64) (int, error) { return s.file.ReadAt(p, offset) }

func (s *spool) close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	if !s.removed {
		_ = os.Remove(s.file.Name())
	}
	return err
}
