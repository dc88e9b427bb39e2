package textmodel

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Linear is every linear layer of a model.
type Linear struct {
	Weight, Bias *kiln.Var   // the bias may be nil
	Adapter      *nn.Adapter `kiln:",inline"` // or nil
	In, Out      int
	Transposed   bool // the weight is [In, Out], as GPT-2 stores it
}

// Adapt gives the layer a new adapter, with the options of [nn.NewAdapter].
func (l *Linear) Adapt(rank int, opts ...nn.Option) {
	l.Adapter = nn.NewAdapter(nn.NewLinear(l.In, l.Out), rank, opts...)
	l.Adapter.Base = nn.Func(l.base)
}

// Forward maps [..., In] to [..., Out].
func (l *Linear) Forward(x kiln.Tensor) kiln.Tensor {
	if l.Adapter != nil {
		return l.Adapter.Forward(x)
	}
	return l.base(x)
}

func (l *Linear) base(x kiln.Tensor) kiln.Tensor {
	w := x.Graph().Read(l.Weight)
	if l.Transposed {
		w = w.T()
	}
	return nn.Affine(x, w, l.Bias)
}

// Merged returns the weight, in its own shape, with any adapter added in Float32.
func (l *Linear) Merged(g *kiln.Graph) kiln.Tensor {
	switch {
	case l.Adapter == nil:
		return g.Read(l.Weight)
	case l.Transposed:
		return l.Adapter.Delta(g).T().Add(l.Weight)
	}
	return l.Adapter.Delta(g).Add(l.Weight)
}
