package table

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Lookup finds a table's entries by key, in any order. It reads a stream only as far as the key that is asked
// for, and keeps what it has passed in a temporary file. The options "s" and "cs" promise sorted keys and sorted
// requests: with "s" a missing key is known to be missing before the end, and with both, nothing is kept.
// A broken promise, that of "o" included, is an error.
type Lookup[T any] struct {
	spec   readSpec
	finder finder[T]
	asked  string
	taken  keySet // under the option "o"
	err    error
}

// finder is a way to find entries. Read follows a Find that succeeded.
type finder[T any] interface {
	Find(key string) (bool, error)
	Read(v *T) error
	// next reads one more entry, and reports whether there was one.
	next() (bool, error)
	Close() error
}

// OpenLookup opens the table that an rspecifier names, for reading by key.
func OpenLookup[T any](ctx context.Context, rspecifier string, codec *kio.Codec[T], env kio.Env) (*Lookup[T], error) {
	spec, err := parseRead(rspecifier)
	if err != nil {
		return nil, err
	}
	if spec.sorted && spec.calledSorted && !spec.list {
		scan, err := openScanner(ctx, spec, env)
		if err != nil {
			return nil, err
		}
		return &Lookup[T]{spec: spec, finder: &merger[T]{codec: codec, scan: scan}}, nil
	}
	b, err := newBuilder(ctx, spec, codec, env)
	if err != nil {
		return nil, err
	}
	l := &Lookup[T]{spec: spec, finder: &seeker[T]{builder: b}}
	// What is on disk is indexed at once, so that a duplicate key cannot go unseen.
	if spec.list || spec.name.Kind == kio.File && b.scan.in.Seekable {
		if err := l.Finish(); err != nil {
			_ = b.Close()
			return nil, err
		}
	}
	return l, nil
}

// Has reports whether the table has an entry for key.
func (l *Lookup[T]) Has(key string) (found bool, err error) {
	if l.err != nil {
		return false, l.err
	}
	if l.spec.calledSorted && key < l.asked {
		return false,
			fmt.Errorf(`%v: %s is asked for after %s, but the option "cs" promises sorted requests; leave it out`,
				l.spec.name, key, l.asked)
	}
	if _, taken := l.taken.find(key); taken {
		return false, fmt.Errorf(`%v: %s is asked for again, but the option "o" promises only once; leave it out`,
			l.spec.name, key)
	}
	l.asked = key
	found, l.err = l.finder.Find(key)
	return found, l.err
}

// Read reads the entry for key into v, and reports whether there is one.
func (l *Lookup[T]) Read(key string, v *T) (found bool, err error) {
	found, err = l.Has(key)
	if !found {
		return false, err
	}
	err = l.finder.Read(v)
	if err == nil && l.spec.once {
		err = l.taken.add(key)
	}
	return err == nil, err
}

// Finish reads the rest of the table. Only its end shows that a command succeeded, that gzipped data was sound, and
// that no key comes twice. A nil table has nothing to read.
func (l *Lookup[T]) Finish() error {
	if l == nil {
		return nil
	}
	for more := true; more && l.err == nil; {
		more, l.err = l.finder.next()
	}
	return l.err
}

// Close releases the table, and stops a command that has not been read to its end.
func (l *Lookup[T]) Close() error {
	l.err = errClosed
	return l.finder.Close()
}

// seeker finds entries through an index that grows as needed.
type seeker[T any] struct {
	*builder[T]
	done  bool
	found int
}

func (s *seeker[T]) next() (bool, error) {
	if s.done {
		return false, nil
	}
	err := s.step()
	s.done = errors.Is(err, io.EOF)
	if s.done {
		s.finish()
		return false, nil
	}
	return true, err
}

func (s *seeker[T]) Find(key string) (found bool, err error) {
	for err == nil {
		s.found, found = s.index.Find(key)
		if found || s.done || s.scan.spec.sorted && s.scan.key > key {
			return found, nil
		}
		_, err = s.next()
	}
	return false, err
}

func (s *seeker[T]) Read(v *T) error { return s.index.Read(s.found, v) }

// merger finds sorted keys in a sorted archive, and holds one entry at a time.
type merger[T any] struct {
	codec *kio.Codec[T]
	scan  *scanner
	value T
	done  bool
}

func (m *merger[T]) next() (bool, error) {
	if m.done {
		return false, nil
	}
	previous := m.scan.key
	err := m.scan.nextEntry(func() error { return m.codec.Read(m.scan.r, &m.value) })
	m.done = errors.Is(err, io.EOF)
	if m.done {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if err := checkOrder(previous, m.scan.key); err != nil {
		return false, m.scan.explain(err)
	}
	return true, nil
}

func (m *merger[T]) Find(key string) (bool, error) {
	for !m.done && m.scan.key < key {
		if _, err := m.next(); err != nil {
			return false, err
		}
	}
	return !m.done && key != "" && m.scan.key == key, nil
}

func (m *merger[T]) Read(v *T) error {
	m.codec.Copy(v, &m.value)
	return nil
}

func (m *merger[T]) Close() error { return m.scan.in.Close() }
