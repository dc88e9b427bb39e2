package kaldi

import (
	"maps"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/nn"
)

// layer is a component with its variables.
type layer struct {
	*nnet.Component
	weights map[string]*kiln.Var
}

// kind is all that is known here about a type of component.
type kind struct {
	// forward maps rows of frames. A component with a context returns only the rows that u asks for.
	forward func(l layer, x kiln.Tensor, u utterances) kiln.Tensor
	// context gives how many earlier and later frames an output depends on. It is nil if there are none.
	context func(c *nnet.Component) (before, after int)
	// rule says how a parameter is trained.
	rule func(c *nnet.Component, param string) rule
}

// rule is how one parameter is trained.
type rule struct {
	coef     float32 // on the learning rate
	momentum bool
	maxNorm  float32 // of each row, if positive
}

var kinds = map[nnet.Type]kind{
	nnet.AffineTransform: {
		forward: func(l layer, x kiln.Tensor, _ utterances) kiln.Tensor {
			return nn.Affine(x, l.weights["linearity"], l.weights["bias"])
		},
		rule: func(c *nnet.Component, param string) rule {
			if param == "bias" {
				return rule{coef: c.BiasLearnRateCoef, momentum: true}
			}
			return rule{coef: c.LearnRateCoef, momentum: true, maxNorm: c.MaxNorm}
		},
	},
	nnet.AddShift: {
		forward: func(l layer, x kiln.Tensor, _ utterances) kiln.Tensor { return x.Add(l.weights["shift_data"]) },
		rule:    plainRule,
	},
	nnet.Rescale: {
		forward: func(l layer, x kiln.Tensor, _ utterances) kiln.Tensor { return x.Mul(l.weights["scale_data"]) },
		rule:    plainRule,
	},
	nnet.Sigmoid: {forward: func(_ layer, x kiln.Tensor, _ utterances) kiln.Tensor { return x.Sigmoid() }},
	nnet.Softmax: {forward: func(_ layer, x kiln.Tensor, _ utterances) kiln.Tensor { return x.Softmax(1) }},
	nnet.Splice: {
		forward: func(l layer, x kiln.Tensor, u utterances) kiln.Tensor { return u.splice(x, l.Offsets) },
		context: func(c *nnet.Component) (before, after int) {
			return max(0, -int(slices.Min(c.Offsets))), max(0, int(slices.Max(c.Offsets)))
		},
	},
}

func plainRule(c *nnet.Component, _ string) rule { return rule{coef: c.LearnRateCoef} }

func supportedTypes() []nnet.Type { return slices.Sorted(maps.Keys(kinds)) }

// chain is layers that feed one another.
type chain []layer

// split cuts c after its last layer that has a context. The rest works on each frame alone.
func (c chain) split() (ordered, framewise chain) {
	for i, l := range slices.Backward(c) {
		if kinds[l.Type].context != nil {
			return c[:i+1], c[i+1:]
		}
	}
	return nil, c
}

// context returns how many earlier and later frames the last layer's output depends on.
func (c chain) context() (before, after int) {
	for _, l := range c {
		if context := kinds[l.Type].context; context != nil {
			b, a := context(l.Component)
			before, after = before+b, after+a
		}
	}
	return before, after
}

// forward returns the given rows of the output for all of x. It leaves the other rows out as early as it can.
func (c chain) forward(x kiln.Tensor, u utterances) kiln.Tensor {
	ordered, framewise := c.split()
	if len(ordered) == 0 {
		x = u.pick(x)
	}
	for i, l := range ordered {
		part := u
		if i < len(ordered)-1 {
			part.rows = kiln.Tensor{}
		}
		x = kinds[l.Type].forward(l, x, part)
	}
	for _, l := range framewise {
		x = kinds[l.Type].forward(l, x, utterances{})
	}
	return x
}

// withoutSoftmax returns c less a final Softmax, and whether it had one.
func (c chain) withoutSoftmax() (chain, bool) {
	if n := len(c); n > 0 && c[n-1].Type == nnet.Softmax {
		return c[:n-1], true
	}
	return c, false
}
