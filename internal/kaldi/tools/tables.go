package tools

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
)

const (
	tableOrFile = "(<rspecifier> <wspecifier> | <file-in> <file-out>)"
	binaryHelp  = "Write a single file in binary; a table's form is in its wspecifier"
)

// copier copies the first argument to the second.
type copier[In, Out any] struct {
	from    *kio.Codec[In]
	to      *kio.Codec[Out]
	convert func(key string, v *In) (*Out, error)
	done    string // the last line of the log, with a verb for the count
}

func unchanged[T any](_ string, v *T) (*T, error) { return v, nil }

// tableOrFile copies a single file, unless either argument is a table.
func (c copier[In, Out]) tableOrFile(s *session, binary bool) error {
	if !s.singleFiles() {
		return c.table(s)
	}
	in, err := kio.ReadFile(s.ctx, s.args[0], c.from, s.env)
	if err != nil {
		return fmt.Errorf("%w (a table needs ark: or scp: in front of its name)", err)
	}
	out, err := c.convert("", &in)
	if err == nil {
		err = kio.WriteFile(s.ctx, s.args[1], c.to, out, binary, s.env)
	}
	if err == nil {
		s.logf("Copied %s to %s", s.args[0], s.args[1])
	}
	return err
}

func (s *session) singleFiles() bool {
	return !table.IsSpecifier(s.args[0]) && !table.IsSpecifier(s.args[1])
}

func (c copier[In, Out]) table(s *session) error {
	r, err := table.Open(s.ctx, s.args[0], c.from, s.env)
	if err != nil {
		return err
	}
	defer r.Close()
	w, err := table.Create(s.ctx, s.args[1], c.to, s.env)
	if err != nil {
		return err
	}
	count, err := c.entries(s, r, w)
	err = cmp.Or(err, w.Close())
	if err != nil {
		return err
	}
	s.logf(c.done, count)
	if count == 0 {
		return errNothing
	}
	return nil
}

func (c copier[In, Out]) entries(s *session, r *table.Reader[In], w *table.Writer[Out]) (count int, err error) {
	for in := new(In); ; count++ {
		key, err := r.Next(in)
		if errors.Is(err, io.EOF) {
			return count, nil
		}
		if err != nil {
			return count, err
		}
		s.vlogf(2, "Copying %s", key)
		out, err := c.convert(key, in)
		if err == nil {
			err = w.Write(key, out)
		}
		if err != nil {
			return count, err
		}
	}
}

func copyFeats(f *flags) func(*session) error {
	var (
		binary, htk, sphinx, compress bool
		method                        int
		lengths                       string
	)
	f.bool(&binary, "binary", true, binaryHelp)
	f.bool(&htk, "htk-in", false, "Read HTK's features")
	f.bool(&sphinx, "sphinx-in", false, "Read Sphinx's features")
	f.bool(&compress, "compress", false, "Write compressed matrices")
	f.int(&method, "compression-method", 1, "How to compress, from 1 to 7")
	f.string(&lengths, "write-num-frames", "", "A table for each utterance's length, such as ark,t:utt2num_frames")
	return func(s *session) error {
		c := copier[kio.Matrix, kio.Matrix]{
			kio.Matrices, kio.Matrices, unchanged[kio.Matrix], "Copied %d feature matrices.",
		}
		switch {
		case htk && sphinx:
			return errors.New("give only one of --htk-in and --sphinx-in")
		case htk:
			c.from = kio.HTK
		case sphinx:
			c.from = kio.Sphinx
		}
		if compress {
			if method < int(kio.Automatic) || method > int(kio.OneByteFraction) {
				return fmt.Errorf("--compression-method=%d is not from 1 to 7", method)
			}
			c.to = kio.Compressed(kio.Compression(method))
		}
		if lengths == "" {
			return c.tableOrFile(s, binary)
		}
		if s.singleFiles() {
			return errors.New("--write-num-frames needs tables, not single files")
		}
		w, err := table.Create(s.ctx, lengths, kio.Ints, s.env)
		if err != nil {
			return err
		}
		c.convert = func(key string, m *kio.Matrix) (*kio.Matrix, error) {
			rows := int32(m.Rows)
			return m, w.Write(key, &rows)
		}
		return cmp.Or(c.table(s), w.Close())
	}
}

func copyVector(f *flags) func(*session) error {
	var (
		binary bool
		dim    int
		scale  float64
	)
	f.bool(&binary, "binary", true, binaryHelp)
	f.int(&dim, "change-dim", -1, "Cut each vector to this length, or pad it with zeros")
	f.float(&scale, "scale", 1, "Multiply each vector by this")
	change := func(_ string, v *[]float32) (*[]float32, error) {
		if dim >= 0 {
			*v = append(*v, make([]float32, max(dim-len(*v), 0))...)[:dim]
		}
		for i := range *v {
			(*v)[i] *= float32(scale)
		}
		return v, nil
	}
	return func(s *session) error {
		return copier[[]float32, []float32]{kio.Vectors, kio.Vectors, change, "Copied %d vectors."}.tableOrFile(s,
			binary)
	}
}

func copyIntVector(f *flags) func(*session) error {
	var binary bool
	f.bool(&binary, "binary", true, binaryHelp)
	return func(s *session) error {
		codec := kio.IntVectors
		if s.singleFiles() {
			codec = kio.IntLists
		}
		return copier[[]int32, []int32]{codec, codec, unchanged[[]int32], "Copied %d vectors of int32."}.tableOrFile(s,
			binary)
	}
}

func copyPost(f *flags) func(*session) error {
	var scale float64
	f.float(&scale, "scale", 1, "Multiply each weight by this; 0 empties the frames")
	change := func(_ string, p *kio.Posterior) (*kio.Posterior, error) {
		if scale == 0 {
			p.Pairs = p.Pairs[:0]
			clear(p.Ends)
		}
		for i := range p.Pairs {
			p.Pairs[i].Weight *= float32(scale)
		}
		return p, nil
	}
	return copier[kio.Posterior, kio.Posterior]{kio.Posteriors, kio.Posteriors, change,
		"Done copying %d posteriors."}.table
}

func aliToPost(*flags) func(*session) error {
	var p kio.Posterior
	convert := func(_ string, labels *[]int32) (*kio.Posterior, error) {
		p.SetLabels(*labels)
		return &p, nil
	}
	return copier[[]int32, kio.Posterior]{kio.IntVectors, kio.Posteriors, convert, "Converted %d alignments."}.table
}
