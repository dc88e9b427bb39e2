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

	// Quantized, if set, stands for Weight, which is then nil. It is always [Out, In].
	Quantized *nn.QuantizedWeight `kiln:"weight"`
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
	if l.Quantized != nil {
		return nn.Affine(x, l.Quantized, l.Bias)
	}
	w := x.Graph().Read(l.Weight)
	if l.Transposed {
		w = w.T()
	}
	return nn.Affine(x, w, l.Bias)
}

// shape returns that of the weight in the files.
func (l *Linear) shape() []int {
	if l.Transposed {
		return []int{l.In, l.Out}
	}
	return []int{l.Out, l.In}
}

// weight returns the weight as floats, in the shape that it has in the files.
func (l *Linear) weight(g *kiln.Graph) kiln.Tensor {
	if l.Quantized == nil {
		return g.Read(l.Weight)
	}
	w := l.Quantized.Take(g.Arange(kiln.Int32, l.Out))
	if l.Transposed {
		return w.T()
	}
	return w
}

// Merged returns the weight, in its own shape, with any adapter added in Float32.
func (l *Linear) Merged(g *kiln.Graph) kiln.Tensor {
	switch {
	case l.Adapter == nil:
		return l.weight(g)
	case l.Transposed:
		return l.Adapter.Delta(g).T().Add(l.weight(g))
	}
	return l.Adapter.Delta(g).Add(l.weight(g))
}
