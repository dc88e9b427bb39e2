package kaldi

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// Network is an nnet1 model. [kiln.Vars] and [kiln.Clone] work on it as on any other.
type Network struct {
	// Weights holds each component's variables under Kaldi's names, which gives names such as "0.linearity" and
	// "0.bias". A nested network's have its number and their component's in front, as in "2.1.0.bias". One whose
	// coefficient on the learning rate is 0 is a buffer.
	Weights []map[string]*kiln.Var `kiln:",inline"`

	name   string
	stored *nnet.Network `kiln:"-"` // as it was read
}

// ReadNetwork reads a model, binary or text, or makes one from a prototype. It may have any of nnet1's components.
// Its options are [Seed], [Logger] and [TrustFiles].
func ReadNetwork(ctx context.Context, name string, opts ...Option) (*Network, error) {
	c, err := configure("ReadNetwork", opts, "Seed", "Logger", "TrustFiles")
	if err != nil {
		return nil, err
	}
	stored, _, err := nnet.Load(ctx, name, c.seed, c.env())
	if err != nil {
		return nil, err
	}
	return newNetwork(name, stored), nil
}

// DecodeNetwork is [ReadNetwork] for the contents of a reader. Messages call the network by the name.
func DecodeNetwork(ctx context.Context, name string, r io.Reader, opts ...Option) (*Network, error) {
	c, err := configure("DecodeNetwork", opts, "Seed", "Logger", "TrustFiles")
	if err != nil {
		return nil, err
	}
	stored, _, err := nnet.LoadFrom(ctx, r, c.seed, c.env())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return newNetwork(name, stored), nil
}

func newNetwork(name string, stored *nnet.Network) *Network {
	return &Network{Weights: layers.Declare(stored), name: name, stored: stored}
}

// InputDim returns the width of a frame that goes in, or 0 if there are no components.
func (n *Network) InputDim() int {
	if n.check() != nil {
		return 0
	}
	return n.stored.InputDim()
}

// OutputDim returns the width of a frame that comes out, or 0 if there are no components.
func (n *Network) OutputDim() int {
	if n.check() != nil {
		return 0
	}
	return n.stored.OutputDim()
}

func (n *Network) check() error {
	switch {
	case n == nil || n.stored == nil:
		return errors.New("the network is nil or was not made by ReadNetwork")
	case len(n.Weights) != len(n.stored.Components):
		return fmt.Errorf("%s has %d components, but weights for %d", n.name, len(n.stored.Components), len(n.Weights))
	}
	return nil
}

func (n *Network) layers() layers.Chain { return layers.Bind(n.stored, n.Weights) }

// NeedsStreams reports whether [Train] cannot shuffle frames, because it would train a component that needs them in
// order, such as an LSTM. It then acts as with the option [Streams]. The arguments are those of [Penalties].
func (n *Network) NeedsStreams(l1, l2 float64) bool {
	if n.check() != nil {
		return false
	}
	ordered, _ := n.layers().SplitForShuffling()
	return ordered.Fixed(layers.Settings{L1: l1, L2: l2}) < len(ordered)
}

// Forward maps [frames, InputDim] to [frames, OutputDim]. The rows are one utterance. Its gradient is the derivative,
// except that recurrent components clip their errors as their settings say.
func (n *Network) Forward(x kiln.Tensor) kiln.Tensor { return n.fitted(x).Forward(x, layers.Rows{}) }

// Logits is [Network.Forward] without a final Softmax, as a cross-entropy takes it.
func (n *Network) Logits(x kiln.Tensor) kiln.Tensor {
	body, _ := n.fitted(x).WithoutLast(nnet.Softmax)
	return body.Forward(x, layers.Rows{})
}

// fitted returns the layers, or stops the trace if they cannot take x.
func (n *Network) fitted(x kiln.Tensor) layers.Chain {
	if err := n.check(); err != nil {
		x.Graph().Fail("%v", err)
	}
	if len(n.Weights) > 0 && (x.Rank() != 2 || x.Dim(1) != n.InputDim()) {
		x.Graph().Fail("%s takes [frames %d], not %v", n.name, n.InputDim(), x.Shape())
	}
	return n.layers()
}

// Write writes the model, with the values that it has on an engine, in Kaldi's binary form. With a nil engine it
// writes those that were read.
func (n *Network) Write(w io.Writer, eng *kiln.Engine) error {
	model, err := n.snapshot(eng)
	if err != nil {
		return err
	}
	return model.Write(w, true)
}

// snapshot returns the model with the values that it has on an engine.
func (n *Network) snapshot(eng *kiln.Engine) (*nnet.Network, error) {
	if err := n.check(); err != nil {
		return nil, err
	}
	if eng == nil {
		return n.stored, nil
	}
	return n.layers().Snapshot(eng)
}
