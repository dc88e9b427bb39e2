package nnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Load reads an extended file name that holds either a model or a prototype, and reports which.
// A prototype is initialised from seed; as in Kaldi, 0 gives the same weights as 1.
// The files that a prototype names are relative to the working folder.
func Load(ctx context.Context, name string, seed int, env kio.Env) (n *Network, prototype bool, err error) {
	return newLoader(ctx, seed, env).file(name, true)
}

// LoadFrom is like [Load] for the contents of src, which may be gzipped.
func LoadFrom(ctx context.Context, src io.Reader, seed int, env kio.Env) (n *Network, prototype bool, err error) {
	src, err = kio.Decode(src)
	if err != nil {
		return nil, false, err
	}
	return newLoader(ctx, seed, env).either(kio.NewReader(src), true)
}

// ReadFile reads the model that an extended file name holds. A prototype is an error.
func ReadFile(ctx context.Context, name string, env kio.Env) (*Network, error) {
	n, _, err := newLoader(ctx, 0, env).file(name, false)
	return n, err
}

// Write writes the model. Text keeps 7 significant digits, as Kaldi's does; binary is exact.
// Nothing is written unless [Network.Check] passes.
func (n *Network) Write(dst io.Writer, binary bool) error {
	if err := n.Check(); err != nil {
		return err
	}
	w := kio.NewWriter(dst, binary)
	w.Begin()
	n.encode(w)
	return w.Flush()
}

// WriteFile writes the model to an extended file name. A file is written whole or not at all.
func (n *Network) WriteFile(ctx context.Context, name string, binary bool, env kio.Env) error {
	return kio.WriteTo(ctx, name, env, func(dst io.Writer) error { return n.Write(dst, binary) })
}

// loader reads a file and those that it names, with one stream of random numbers.
type loader struct {
	ctx    context.Context
	env    kio.Env
	random *random
	depth  int
	budget budget
}

func newLoader(ctx context.Context, seed int, env kio.Env) *loader {
	return &loader{ctx: ctx, env: env, random: newRandom(uint32(seed)), budget: maxValues}
}

func (l *loader) file(name string, initialize bool) (n *Network, prototype bool, err error) {
	parsed, err := kio.ParseInput(name)
	if err != nil {
		return nil, false, err
	}
	if parsed.Range != (kio.Range{}) {
		return nil, false, fmt.Errorf("%s: a network has no ranges", name)
	}
	err = kio.ReadFrom(l.ctx, parsed, l.env, func(r *kio.Reader) (err error) {
		n, prototype, err = l.either(r, initialize)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return n, prototype, nil
}

func (l *loader) either(r *kio.Reader, initialize bool) (n *Network, prototype bool, err error) {
	if err := r.Begin(); err != nil {
		return nil, false, fmt.Errorf("this is neither an nnet1 model nor a prototype: %w", err)
	}
	prototype = !r.Binary && isPrototype(r.Window(4096))
	switch {
	case !prototype:
		n, err = (&decoder{Reader: r, depth: l.depth, budget: &l.budget}).network()
	case initialize:
		n, err = l.prototype(r)
	default:
		err = errors.New(
			"this is a prototype, which has no weights; make a model from it with nnet-initialize, or train it")
	}
	return n, prototype, err
}

// isPrototype tells by the word after the first marker, which in a model is a size or another marker.
func isPrototype(start []byte) bool {
	words := bytes.Fields(start)
	return len(words) > 0 && string(words[0]) == beginPrototype ||
		len(words) > 1 && (string(words[1]) == "<InputDim>" || string(words[1]) == "<OutputDim>")
}
