package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

const defaultOpenFiles = 64

var errClosed = errors.New("the table is closed")

// source is a file or a stream that holds objects.
type source struct {
	kind kio.NameKind
	path string

	// These are guarded by the store's mu.
	file  *os.File
	size  int64
	users int
	used  uint64 // the store's clock at the last use
	copy  *spooled
}

// spooled is where a source that cannot be read at an offset was copied to, or why it could not be.
type spooled struct {
	once       sync.Once
	base, size int64
	err        error
}

func (src *source) name(offset int64) kio.Name {
	return kio.Name{Kind: src.kind, Path: src.path, Offset: offset}
}

// store reads sources at any offset from many goroutines, with a bounded number of files open.
type store struct {
	ctx context.Context
	env kio.Env

	mu     sync.Mutex
	idle   sync.Cond // signals that a file has no users left
	open   []*source
	clock  uint64
	closed bool

	spoolMu sync.Mutex
	spool   spool
}

// readers holds values of type *kio.Reader, for their buffers.
var readers = sync.Pool{New: func() any { return new(kio.Reader) }}

func newStore(ctx context.Context, env kio.Env) *store {
	s := &store{ctx: ctx, env: env, spool: spool{dir: env.TempDir}}
	s.idle.L = &s.mu
	return s
}

// read calls read at an offset of src. Its errors leave out the source's name.
func (s *store) read(src *source, offset int64, read func(*kio.Reader) error) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	file, size, kept, err := s.acquire(src)
	if err != nil {
		return err
	}
	var at io.ReaderAt = file
	var base int64
	if kept == nil {
		defer s.release(src)
	} else {
		kept.once.Do(func() { s.keep(src, kept) })
		if kept.err != nil {
			return kept.err
		}
		at, base, size = &s.spool, kept.base, kept.size
	}
	if offset > size {
		return kio.PastEnd(offset, size)
	}
	r := readers.Get().(*kio.Reader)
	defer readers.Put(r)
	r.ResetAt(at, base+offset, base+size)
	return read(r)
}

// acquire returns either src's open file, which must be released, or its place in the spool.
func (s *store) acquire(src *source) (*os.File, int64, *spooled, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed && src.file == nil && src.copy == nil {
		if !s.makeRoom() {
			s.idle.Wait()
		} else if err := s.openSource(src); err != nil {
			return nil, 0, nil, err
		}
	}
	if s.closed {
		return nil, 0, nil, errClosed
	}
	if src.copy == nil {
		s.clock++
		src.users, src.used = src.users+1, s.clock
	}
	return src.file, src.size, src.copy, nil
}

func (s *store) release(src *source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	src.users--
	if src.users == 0 {
		s.idle.Broadcast()
	}
}

// makeRoom reports whether another file may be opened, closing the one that has been idle longest if need be.
func (s *store) makeRoom() bool {
	if len(s.open) < cmp.Or(max(s.env.MaxOpenFiles, 0), defaultOpenFiles) {
		return true
	}
	oldest := -1
	for i, src := range s.open {
		if src.users == 0 && (oldest < 0 || src.used < s.open[oldest].used) {
			oldest = i
		}
	}
	if oldest < 0 {
		return false
	}
	_ = s.open[oldest].file.Close()
	s.open[oldest].file = nil
	s.open = slices.Delete(s.open, oldest, oldest+1)
	return true
}

// openSource gives src a file, or marks it to be spooled.
func (s *store) openSource(src *source) error {
	if !isRegular(src) {
		src.copy = &spooled{}
		return nil
	}
	file, size, err := kio.OpenFile(src.path)
	if err != nil {
		return err
	}
	var start [2]byte
	if n, _ := file.ReadAt(start[:], 0); kio.Encoded(start[:n]) {
		src.copy = &spooled{}
		return file.Close()
	}
	src.file, src.size = file, size
	s.open = append(s.open, src)
	return nil
}

// isRegular is false for what can be opened only once. A missing file counts as regular: it may appear yet.
func isRegular(src *source) bool {
	if src.kind != kio.File {
		return false
	}
	info, err := os.Stat(src.path)
	return err != nil || info.Mode().IsRegular()
}

// keep copies the whole of src to the spool.
func (s *store) keep(src *source, kept *spooled) {
	s.spoolMu.Lock()
	defer s.spoolMu.Unlock()
	in, err := kio.Open(s.ctx, src.name(0), s.env)
	kept.err = err
	if err == nil {
		defer in.Close()
		kept.base = s.spool.size
		kept.size, kept.err = io.Copy(&s.spool, in)
	}
}

// close waits for the reads of files that are under way.
func (s *store) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	for _, src := range s.open {
		for src.users > 0 {
			s.idle.Wait()
		}
		_ = src.file.Close()
	}
	s.spoolMu.Lock()
	defer s.spoolMu.Unlock()
	if err := s.spool.close(); err != nil {
		return fmt.Errorf("closing a temporary file: %w", err)
	}
	return nil
}
