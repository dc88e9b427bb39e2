package kio

import (
	"errors"
	"fmt"
	"sync"
)

// Codec reads and writes one kind of object as a whole: an entry of a table, or a file.
type Codec[T any] struct {
	read  func(*Reader, *T) error
	write func(*Writer, *T)
	rows  func(*T) int
	copy  func(dst, src *T)
	// skipBinary, if set, returns what rows would without decoding the values.
	skipBinary func(*Reader) (int, error)
	// crop keeps the rows from first up to end, and the given columns. A scalar has none.
	crop func(v *T, first, end int, cols Span) error
	// foreign marks another toolkit's form, which does not start with Kaldi's mark.
	foreign bool
	// scratch holds values of type *T to skip into.
	scratch sync.Pool
}

// The kinds of object.
var (
	// Matrices reads every stored form, and writes single precision.
	Matrices = matrices[float32]()
	// Vectors reads both precisions, and writes single.
	Vectors = vectors[float32]()
	// DoubleVectors keeps the precision of statistics.
	DoubleVectors = vectors[float64]()
	// IntVectors is for alignments.
	IntVectors = &Codec[[]int32]{
		read: ReadInts, write: func(w *Writer, v *[]int32) { WriteInts(w, *v) },
		rows: length[int32], copy: copySlice[int32], skipBinary: (*Reader).skipBinaryInts, crop: cropSlice[int32],
	}
	// IntLists is the form that a vector of integers has in a file of its own.
	IntLists = &Codec[[]int32]{
		read:  func(r *Reader, v *[]int32) (err error) { *v, err = r.IntList(); return err },
		write: func(w *Writer, v *[]int32) { w.IntList(*v) },
		rows:  length[int32], copy: copySlice[int32], crop: cropSlice[int32],
	}
	// Posteriors reads posteriors only; see [Targets].
	Posteriors = posteriors()
	// Floats is for one number an utterance, such as its weight.
	Floats = scalars((*Reader).Float, (*Writer).Float)
	// Ints is for one integer an utterance, such as its length.
	Ints = scalars((*Reader).Int, (*Writer).Int)
)

func length[T any](v *[]T) int { return len(*v) }

func copySlice[T any](dst, src *[]T) { *dst = append((*dst)[:0], *src...) }

func posteriors() *Codec[Posterior] {
	return &Codec[Posterior]{
		read: ReadPosterior, write: WritePosterior, rows: (*Posterior).Len, crop: cropPosterior,
		copy: func(dst, src *Posterior) {
			copySlice(&dst.Pairs, &src.Pairs)
			copySlice(&dst.Ends, &src.Ends)
		},
	}
}

func matrices[F Real]() *Codec[Dense[F]] {
	return &Codec[Dense[F]]{
		read: ReadMatrix[F], write: WriteMatrix[F], crop: cropMatrix[F],
		rows:       func(m *Dense[F]) int { return m.Rows },
		copy:       func(dst, src *Dense[F]) { *dst = Dense[F]{src.Rows, src.Cols, append(dst.Data[:0], src.Data...)} },
		skipBinary: func(r *Reader) (int, error) { return r.skipBinary("matrix") },
	}
}

// Compressed returns a codec that reads as [Matrices] does, and writes compressed.
func Compressed(method Compression) *Codec[Matrix] {
	c := matrices[float32]()
	c.write = func(w *Writer, m *Matrix) { WriteCompressed(w, m, method) }
	return c
}

func vectors[F Real]() *Codec[[]F] {
	return &Codec[[]F]{
		read: ReadVector[F], write: func(w *Writer, v *[]F) { WriteVector(w, *v) },
		rows: length[F], copy: copySlice[F], crop: cropSlice[F],
		skipBinary: func(r *Reader) (int, error) { return r.skipBinary("vector") },
	}
}

// Targets returns a codec that reads alignments and posteriors alike, giving a label the weight 1,
// and writes posteriors. If assume is [PosteriorForm], every binary object is a posterior, even one that is
// empty or cut off so as to look like an alignment. Otherwise an object of [EitherForm] is an alignment.
func Targets(assume TargetForm) *Codec[Posterior] {
	isPosterior := func(r *Reader) bool {
		return r.Binary && assume == PosteriorForm || r.PeekTargets() == PosteriorForm
	}
	c := posteriors()
	c.read = func(r *Reader, p *Posterior) error {
		if isPosterior(r) {
			return ReadPosterior(r, p)
		}
		labels := IntVectors.borrow()
		defer IntVectors.scratch.Put(labels)
		err := ReadInts(r, labels)
		p.SetLabels(*labels)
		return err
	}
	c.skipBinary = func(r *Reader) (int, error) {
		if isPosterior(r) {
			return Posteriors.skipByReading(r)
		}
		return r.skipBinaryInts()
	}
	return c
}

func scalars[T any](read func(*Reader) (T, error), write func(*Writer, T)) *Codec[T] {
	return &Codec[T]{
		rows: func(*T) int { return 1 },
		copy: func(dst, src *T) { *dst = *src },
		read: func(r *Reader, v *T) (err error) {
			if r.Binary {
				*v, err = read(r)
				return err
			}
			if c, err := r.peekInLine(); err == nil && c == '\n' {
				return errors.New("the line has no number")
			}
			*v, err = read(r)
			if err != nil {
				return err
			}
			c, err := r.peekInLine()
			if err == nil && c != '\n' {
				return errors.New("the line has more than one number")
			}
			return err
		},
		write: func(w *Writer, v *T) {
			write(w, *v)
			w.Text("\n")
		},
	}
}

func (c *Codec[T]) begin(r *Reader) error {
	if c.foreign {
		return nil
	}
	return r.Begin()
}

// Read reads an object, binary or text, into v.
func (c *Codec[T]) Read(r *Reader, v *T) error {
	if err := c.begin(r); err != nil {
		return err
	}
	return c.read(r, v)
}

// Write writes v, and returns the writer's first error.
func (c *Codec[T]) Write(w *Writer, v *T) error {
	if !c.foreign {
		w.Begin()
	}
	c.write(w, v)
	return w.err
}

// Copy makes dst equal to src, in dst's own memory.
func (c *Codec[T]) Copy(dst, src *T) { c.copy(dst, src) }

// Skip passes over an object, and returns its number of rows, elements or frames.
// Binary matrices and vectors are not decoded.
func (c *Codec[T]) Skip(r *Reader) (rows int, err error) {
	if err := c.begin(r); err != nil {
		return 0, err
	}
	if r.Binary && c.skipBinary != nil {
		return c.skipBinary(r)
	}
	return c.skipByReading(r)
}

func (c *Codec[T]) skipByReading(r *Reader) (int, error) {
	v := c.borrow()
	defer c.scratch.Put(v)
	err := c.read(r, v)
	return c.rows(v), err
}

func (c *Codec[T]) borrow() *T {
	if v, ok := c.scratch.Get().(*T); ok {
		return v
	}
	return new(T)
}

// Crop cuts v down to a range, in place. It reports whether the range ran a little past the last row.
func (c *Codec[T]) Crop(v *T, part Range) (clipped bool, err error) {
	if part == (Range{}) {
		return false, nil
	}
	if c.crop == nil {
		return false, fmt.Errorf("a single number has no range %v", part)
	}
	first, end, err := part.SelectRows(c.rows(v))
	if err != nil {
		return false, err
	}
	return int(part.Rows.End) > end, c.crop(v, first, end, part.Cols)
}
