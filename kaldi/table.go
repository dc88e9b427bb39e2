package kaldi

import (
	"context"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
)

// Matrix is an entry of a table of features. Data holds its rows, one after another.
type Matrix struct {
	Rows, Cols int
	Data       []float32
}

// Value is what a table may hold: matrices, plain or compressed; vectors; integers, such as alignments; or the words of
// transcripts. Double precision is read as single.
type Value interface {
	Matrix | []float32 | []int32 | []string
}

// format opens the tables of one type of value. Each method returns the function for an entry, and the one to close.
type format[T any] interface {
	OpenReader(ctx context.Context, name string, env kio.Env) (func(*T) (string, error), func() error, error)
	OpenLookup(ctx context.Context, name string, env kio.Env) (func(string, *T) (bool, error), func() error, error)
	CreateWriter(ctx context.Context, name string, env kio.Env) (func(string, *T) error, func() error, error)
}

func formatOf[T Value]() format[T] {
	var f any
	switch any(new(T)).(type) {
	case *Matrix:
		f = storedAs[Matrix, kio.Matrix]{kio.Matrices, func(m *Matrix) *kio.Matrix { return (*kio.Matrix)(m) }}
	case *[]float32:
		f = plain(kio.Vectors)
	case *[]int32:
		f = plain(kio.IntVectors)
	case *[]string:
		f = plain(kio.Words)
	}
	return f.(format[T])
}

// storedAs is the format of a public type T, which the codec knows as S.
type storedAs[T, S any] struct {
	codec *kio.Codec[S]
	view  func(*T) *S
}

func plain[T any](codec *kio.Codec[T]) storedAs[T, T] {
	return storedAs[T, T]{codec, func(v *T) *T { return v }}
}

func (f storedAs[T, S]) OpenReader(
	ctx context.Context, rspecifier string, env kio.Env,
) (func(*T) (string, error), func() error, error) {
	r, err := table.Open(ctx, rspecifier, f.codec, env)
	return func(v *T) (string, error) { return r.Next(f.view(v)) }, r.Close, err
}

func (f storedAs[T, S]) OpenLookup(
	ctx context.Context, rspecifier string, env kio.Env,
) (func(string, *T) (bool, error), func() error, error) {
	l, err := table.OpenLookup(ctx, rspecifier, f.codec, env)
	return func(key string, v *T) (bool, error) { return l.Read(key, f.view(v)) }, l.Close, err
}

func (f storedAs[T, S]) CreateWriter(
	ctx context.Context, wspecifier string, env kio.Env,
) (func(string, *T) error, func() error, error) {
	w, err := table.Create(ctx, wspecifier, f.codec, env)
	return func(key string, v *T) error { return w.Write(key, f.view(v)) }, w.Close, err
}

// Reader goes through a table in order. [OpenReader] makes one.
type Reader[T Value] struct {
	next  func(*T) (string, error)
	close func() error
}

// OpenReader starts to read a table, such as "scp:feats.scp". The context covers its whole life. Its options are
// [TrustFiles] and [Logger].
func OpenReader[T Value](ctx context.Context, rspecifier string, opts ...Option) (*Reader[T], error) {
	c, err := configure("OpenReader", opts, "TrustFiles", "Logger")
	if err != nil {
		return nil, err
	}
	next, end, err := formatOf[T]().OpenReader(ctx, rspecifier, c.env())
	if err != nil {
		return nil, err
	}
	return &Reader[T]{next, end}, nil
}

// Next returns the next entry, which is the caller's to keep, or after the last one io.EOF. Any error is final.
func (r *Reader[T]) Next() (key string, value T, err error) {
	key, err = r.next(&value)
	return key, value, err
}

// Close releases the table, and stops a command that has not been read to its end.
func (r *Reader[T]) Close() error { return r.close() }

// Lookup finds a table's entries by key. [OpenLookup] makes one.
type Lookup[T Value] struct {
	read  func(string, *T) (bool, error)
	close func() error
}

// OpenLookup opens a table as [OpenReader] does, for reading in any order. Only its keys are held in memory.
func OpenLookup[T Value](ctx context.Context, rspecifier string, opts ...Option) (*Lookup[T], error) {
	c, err := configure("OpenLookup", opts, "TrustFiles", "Logger")
	if err != nil {
		return nil, err
	}
	read, end, err := formatOf[T]().OpenLookup(ctx, rspecifier, c.env())
	if err != nil {
		return nil, err
	}
	return &Lookup[T]{read, end}, nil
}

// Get returns a key's value, which is the caller's to keep, and reports whether the table has one.
func (l *Lookup[T]) Get(key string) (value T, found bool, err error) {
	found, err = l.read(key, &value)
	return value, found, err
}

// Close releases the table, and stops a command that has not been read to its end.
func (l *Lookup[T]) Close() error { return l.close() }

// Writer writes a table. [CreateWriter] makes one.
type Writer[T Value] struct {
	write func(string, *T) error
	close func() error
}

// CreateWriter starts a table, such as "ark,scp:feats.ark,feats.scp" or "ark,t:-". It replaces any such files at once.
// Its option is [TrustFiles].
func CreateWriter[T Value](ctx context.Context, wspecifier string, opts ...Option) (*Writer[T], error) {
	c, err := configure("CreateWriter", opts, "TrustFiles")
	if err != nil {
		return nil, err
	}
	write, end, err := formatOf[T]().CreateWriter(ctx, wspecifier, c.env())
	if err != nil {
		return nil, err
	}
	return &Writer[T]{write, end}, nil
}

// Write adds an entry, and keeps no part of it. Any error is final.
func (w *Writer[T]) Write(key string, value T) error { return w.write(key, &value) }

// Close finishes the table. Only if it returns nil is the table whole.
func (w *Writer[T]) Close() error { return w.close() }
