package table

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Index knows where every entry of a table lies, in about 40 bytes an entry beyond its key.
// Its methods are safe to call from many goroutines. Entries are numbered from 0 in the table's order.
//
// What cannot be read at an offset (a command, standard input, gzip) is copied once to a temporary file.
type Index[T any] struct {
	codec   *kio.Codec[T]
	name    kio.Name
	list    bool
	store   *store
	keys    keySet
	entries []entry
	sources []*source
	ranges  []kio.Range // the first is the whole
}

type entry struct {
	offset int64
	source uint32
	part   uint32 // in ranges
	rows   int32  // or unknownRows; accessed atomically
}

const unknownRows = -1

// OpenIndex indexes the table that an rspecifier names. A duplicate key is an error, and so is a listed file that
// does not exist. Of an archive it reads the headers; of a list it reads no objects unless the option "p" is given.
func OpenIndex[T any](ctx context.Context, rspecifier string, codec *kio.Codec[T], env kio.Env) (*Index[T], error) {
	spec, err := parseRead(rspecifier)
	if err != nil {
		return nil, err
	}
	b, err := newBuilder(ctx, spec, codec, env)
	if err != nil {
		return nil, err
	}
	for err == nil {
		err = b.step()
	}
	if !errors.Is(err, io.EOF) {
		_ = b.Close()
		return nil, err
	}
	b.finish()
	return b.index, nil
}

// OpenTargets indexes a table of alignments or of posteriors, whichever it holds. A label reads as a weight of 1.
func OpenTargets(ctx context.Context, rspecifier string, env kio.Env) (*Index[kio.Posterior], error) {
	ix, err := OpenIndex(ctx, rspecifier, kio.Targets(kio.EitherForm), env)
	if err != nil {
		return nil, err
	}
	form := kio.EitherForm
	for i := 0; i < ix.Len() && form == kio.EitherForm; i++ {
		err := ix.visit(i, func(r *kio.Reader, _ kio.Range) error {
			err := r.Begin()
			form = r.PeekTargets()
			return err
		})
		if err != nil {
			_ = ix.Close()
			return nil, err
		}
	}
	ix.codec = kio.Targets(form)
	return ix, nil
}

// String names the table in a message.
func (ix *Index[T]) String() string { return ix.name.String() }

// Len returns the number of entries.
func (ix *Index[T]) Len() int { return len(ix.entries) }

// Key returns the key of entry i, which must exist.
func (ix *Index[T]) Key(i int) string { return string(ix.keys.bytes(i)) }

// Find returns the number of the entry that has key.
func (ix *Index[T]) Find(key string) (i int, found bool) { return ix.keys.find(key) }

// Read reads entry i into v.
func (ix *Index[T]) Read(i int, v *T) error {
	return ix.visit(i, func(r *kio.Reader, part kio.Range) error {
		if part == (kio.Range{}) {
			return ix.codec.Read(r, v)
		}
		return readPart(r, ix.codec, v, ix.Key(i), part, ix.store.env)
	})
}

// Rows returns the number of rows, elements or frames of entry i. An archive's are known. For a list the first
// call reads the object's header, or all of it if it is text or a posterior.
func (ix *Index[T]) Rows(i int) (rows int, err error) {
	if i >= 0 && i < ix.Len() {
		if known := atomic.LoadInt32(&ix.entries[i].rows); known != unknownRows {
			return int(known), nil
		}
	}
	err = ix.visit(i, func(r *kio.Reader, part kio.Range) (err error) {
		rows, err = countRows(r, ix.codec, part)
		if err == nil {
			atomic.StoreInt32(&ix.entries[i].rows, int32(rows))
		}
		return err
	})
	return rows, err
}

func countRows[T any](r *kio.Reader, codec *kio.Codec[T], part kio.Range) (int, error) {
	rows, err := codec.Skip(r)
	if err != nil {
		return 0, err
	}
	if rows > math.MaxInt32 {
		return 0, fmt.Errorf("%d rows are more than Kaldi's formats allow", rows)
	}
	first, end, err := part.SelectRows(rows)
	return end - first, err
}

// visit calls read at the object of entry i.
func (ix *Index[T]) visit(i int, read func(*kio.Reader, kio.Range) error) error {
	if i < 0 || i >= ix.Len() {
		return fmt.Errorf("%v has no entry %d among its %d", ix, i, ix.Len())
	}
	e := &ix.entries[i]
	src, readAt := ix.sources[e.source], ix.store.read
	if ix.list {
		readAt = ix.store.readListed
	}
	err := readAt(src, e.offset, func(r *kio.Reader) error { return read(r, ix.ranges[e.part]) })
	switch {
	case err == nil:
		return nil
	case ix.list:
		return fmt.Errorf("%v, utterance %s: %v: %w", ix, ix.Key(i), src.name(e.offset), err)
	}
	return fmt.Errorf("%v, utterance %s: %w", ix, ix.Key(i), err)
}

// Close releases the files. Later reads fail.
func (ix *Index[T]) Close() error { return ix.store.close() }
