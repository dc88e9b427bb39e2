package table

import (
	"bytes"
	"errors"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

var errBadOffset = errors.New(
	"no object starts at this offset: the list is probably cut off, or was made for another version of the file")

// readListed is [store.read] at an offset that a list gives. If that is wrong, it says so in place of describing
// whatever lies there.
func (s *store) readListed(src *source, offset int64, read func(*kio.Reader) error) error {
	err := s.read(src, offset, read)
	if err == nil || offset == 0 {
		return err
	}
	misplaced := false
	_ = s.read(src, offset-1, func(r *kio.Reader) error {
		around := r.Window(16)
		misplaced = len(around) > 1 && !startsObject(around[0], around[1:])
		return nil
	})
	if misplaced {
		return errBadOffset
	}
	return err
}

// startsObject reports whether some bytes, after a given one, could begin an archive's object.
func startsObject(before byte, start []byte) bool {
	if bytes.HasPrefix(start, []byte("\x00B")) || string(start) == "\x00" {
		return true
	}
	if strings.IndexByte(kio.Spaces, before) < 0 {
		return false
	}
	line, _, _ := bytes.Cut(start, []byte("\n"))
	return kio.IsText(line) && !bytes.Contains(line, []byte("/"))
}
