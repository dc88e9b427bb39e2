package table

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// builder fills an index one entry at a time. Between steps the index can be read.
type builder[T any] struct {
	index   *Index[T]
	scan    *scanner
	file    *os.File // of an archive that is read in place
	sources map[kio.Name]uint32
}

func newBuilder[T any](ctx context.Context, spec readSpec, codec *kio.Codec[T], env kio.Env) (*builder[T], error) {
	scan, err := openScanner(ctx, spec, env)
	if err != nil {
		return nil, err
	}
	ix := &Index[T]{codec: codec, name: spec.name, list: spec.list, store: newStore(ctx, env), ranges: []kio.Range{{}}}
	b := &builder[T]{index: ix, scan: scan, sources: map[kio.Name]uint32{}}
	switch {
	case spec.list:
	case scan.in.Seekable:
		var size int64
		b.file, size, err = kio.OpenFile(spec.name.Path)
		if err != nil {
			_ = b.Close()
			return nil, fmt.Errorf("%v: %w", spec.name, err)
		}
		scan.r.ResetAt(b.file, spec.name.Offset, size)
		ix.sources = []*source{{path: spec.name.Path}}
	default:
		// The scan itself fills the spool.
		kept := &spooled{}
		kept.once.Do(func() {})
		scan.r = kio.NewReader(io.TeeReader(scan.in, &ix.store.spool))
		ix.sources = []*source{{copy: kept}}
	}
	return b, nil
}

// step adds the next entry, or returns io.EOF.
func (b *builder[T]) step() (err error) {
	ix, previous := b.index, b.scan.key
	if err := ix.store.ctx.Err(); err != nil {
		return err
	}
	var e entry
	if ix.list {
		err = b.scan.nextListed(func(name kio.Name) (err error) {
			e, err = b.listed(name)
			return err
		})
	} else {
		err = b.scan.nextEntry(func() error {
			e.offset = b.scan.r.Offset()
			rows, err := countRows(b.scan.r, ix.codec, kio.Range{})
			e.rows = int32(rows)
			return err
		})
		if kept := ix.sources[0].copy; kept != nil && b.file == nil {
			kept.size = ix.store.spool.size
		}
	}
	if err != nil {
		return err
	}
	if b.scan.spec.sorted {
		err = checkOrder(previous, b.scan.key)
	}
	if err == nil {
		err = ix.keys.add(b.scan.key)
	}
	if err != nil {
		return b.scan.explain(err)
	}
	ix.entries = append(ix.entries, e)
	return nil
}

// listed makes the entry for a line of a list.
func (b *builder[T]) listed(name kio.Name) (entry, error) {
	ix, whole := b.index, kio.Name{Kind: name.Kind, Path: name.Path}
	n, known := b.sources[whole]
	if !known {
		if name.Kind == kio.File {
			if _, err := os.Stat(name.Path); err != nil {
				return entry{}, fmt.Errorf("%s: %w", name.Path, errors.Unwrap(err))
			}
		}
		n = uint32(len(ix.sources))
		b.sources[whole] = n
		ix.sources = append(ix.sources, &source{kind: name.Kind, path: name.Path})
	}
	e := entry{offset: name.Offset, source: n, rows: unknownRows}
	if b.scan.spec.permissive {
		err := ix.store.readListed(ix.sources[n], e.offset, func(r *kio.Reader) error {
			rows, err := countRows(r, ix.codec, name.Range)
			e.rows = int32(rows)
			return err
		})
		if err != nil {
			return entry{}, fmt.Errorf("%v: %w", name, err)
		}
	}
	if name.Range != (kio.Range{}) {
		e.part = uint32(len(ix.ranges))
		ix.ranges = append(ix.ranges, name.Range)
	}
	return e, nil
}

// finish ends the scan, and gives back the room that was kept for more entries.
func (b *builder[T]) finish() {
	b.endScan()
	ix := b.index
	ix.entries, ix.keys.text, ix.keys.ends = slices.Clone(ix.entries), slices.Clone(ix.keys.text),
		slices.Clone(ix.keys.ends)
}

func (b *builder[T]) endScan() {
	_ = b.scan.in.Close()
	if b.file != nil {
		_ = b.file.Close()
	}
}

func (b *builder[T]) Close() error {
	b.endScan()
	return b.index.Close()
}
