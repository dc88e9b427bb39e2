package kaldi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// Network is an nnet1 model. [kiln.Vars] and [kiln.Clone] work on it as on any other.
type Network struct {
	// Weights holds each component's variables under Kaldi's names, which gives names such as "0.linearity" and
	// "0.bias". One whose coefficient on the learning rate is 0 is a buffer.
	Weights []map[string]*kiln.Var `kiln:",inline"`

	name   string
	stored *nnet.Network `kiln:"-"` // as it was read
}

// ReadNetwork reads a model, binary or text, or makes one from a prototype. Its components may be AffineTransform,
// AddShift, Rescale, Sigmoid, Softmax and Splice. Its options are [Seed] and [Logger].
func ReadNetwork(ctx context.Context, name string, opts ...Option) (*Network, error) {
	c, err := configure("ReadNetwork", opts, "Seed", "Logger")
	if err != nil {
		return nil, err
	}
	stored, _, err := nnet.Load(ctx, name, c.seed, c.env())
	if err != nil {
		return nil, err
	}
	n := &Network{name: name, stored: stored}
	for i, component := range stored.Components {
		kind, supported := kinds[component.Type]
		if !supported {
			return nil, fmt.Errorf("%s: component %d is a <%s>, and kiln runs only %v", name, i+1, component.Type, supportedTypes())
		}
		weights := map[string]*kiln.Var{}
		for _, p := range component.Params {
			declare := kiln.NewParam
			if kind.rule(component, p.Name).coef == 0 {
				declare = kiln.NewBuffer
			}
			weights[p.Name] = declare(kiln.Float32, kiln.Values(kiln.NewArray(p.Data)), p.Shape...)
		}
		n.Weights = append(n.Weights, weights)
	}
	return n, nil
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

func (n *Network) layers() chain {
	layers := make(chain, len(n.Weights))
	for i, component := range n.stored.Components {
		layers[i] = layer{component, n.Weights[i]}
	}
	return layers
}

// Forward maps [frames, InputDim] to [frames, OutputDim]. To a Splice, the rows are one utterance.
func (n *Network) Forward(x kiln.Tensor) kiln.Tensor { return n.fitted(x).forward(x, utterances{}) }

// Logits is [Network.Forward] without a final Softmax, as a cross-entropy takes it.
func (n *Network) Logits(x kiln.Tensor) kiln.Tensor {
	layers, _ := n.fitted(x).withoutSoftmax()
	return layers.forward(x, utterances{})
}

// fitted returns the layers, or stops the trace if they cannot take x.
func (n *Network) fitted(x kiln.Tensor) chain {
	if err := n.check(); err != nil {
		x.Graph().Fail("%v", err)
	}
	if len(n.Weights) > 0 && (x.Rank() != 2 || x.Dim(1) != n.InputDim()) {
		x.Graph().Fail("%s takes [frames %d], not %v", n.name, n.InputDim(), x.Shape())
	}
	return n.layers()
}

// Write writes the model, with the values that it has on an engine, in Kaldi's binary form. It has no options.
func (n *Network) Write(w io.Writer, eng *kiln.Engine, opts ...Option) error {
	if _, err := configure("Write", opts); err != nil {
		return err
	}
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
	model := &nnet.Network{}
	for _, l := range n.layers() {
		component := *l.Component
		component.Params = slices.Clone(component.Params)
		for i, p := range component.Params {
			values, err := eng.Get(l.weights[p.Name])
			if err == nil {
				component.Params[i].Data, err = kiln.Data[float32](values)
			}
			if err != nil {
				return nil, err
			}
		}
		model.Components = append(model.Components, &component)
	}
	return model, nil
}
