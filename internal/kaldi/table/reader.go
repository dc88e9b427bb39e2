package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Reader reads a table from first entry to last. As in Kaldi, a key may repeat; that gets a warning.
type Reader[T any] struct {
	codec   *kio.Codec[T]
	scan    *scanner
	store   *store
	sources map[string]*source
	seen    *keySet // nil if nobody would hear the warning
	err     error
}

// Open starts to read the table that an rspecifier names.
func Open[T any](ctx context.Context, rspecifier string, codec *kio.Codec[T], env kio.Env) (*Reader[T], error) {
	spec, err := parseRead(rspecifier)
	if err != nil {
		return nil, err
	}
	scan, err := openScanner(ctx, spec, env)
	if err != nil {
		return nil, err
	}
	r := &Reader[T]{codec: codec, scan: scan, store: newStore(ctx, env), sources: map[string]*source{}}
	if env.Warn != nil {
		r.seen = &keySet{}
	}
	return r, nil
}

// Next reads the next entry into v, and returns its key. After the last it returns [io.EOF].
// Any error is final, and later calls repeat it.
func (r *Reader[T]) Next(v *T) (key string, err error) {
	switch {
	case r.err != nil:
	case r.scan.spec.list:
		r.err = r.scan.nextListed(func(name kio.Name) error { return r.readListed(name, v) })
	default:
		r.err = r.scan.nextEntry(func() error { return r.codec.Read(r.scan.r, v) })
	}
	if r.err != nil {
		return "", r.err
	}
	if r.seen != nil && errors.Is(r.seen.add(r.scan.key), errDuplicate) {
		r.scan.env.Warnf("%v", r.scan.explain(errDuplicate))
	}
	return r.scan.key, nil
}

func (r *Reader[T]) readListed(name kio.Name, v *T) error {
	read := func(in *kio.Reader) error { return readPart(in, r.codec, v, r.scan.key, name.Range, r.scan.env) }
	if name.Offset == 0 {
		return kio.ReadFrom(r.store.ctx, name, r.scan.env, read)
	}
	src := r.sources[name.Path]
	if src == nil {
		src = &source{path: name.Path}
		r.sources[name.Path] = src
	}
	if err := r.store.readListed(src, name.Offset, read); err != nil {
		return fmt.Errorf("%v: %w", name, err)
	}
	return nil
}

// Close releases the table, and stops a command that has not been read to its end.
func (r *Reader[T]) Close() error {
	r.err = errClosed
	return errors.Join(r.scan.in.Close(), r.store.close())
}
