package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Layer is what [Sequential] is made of. Other models may take and return whatever they like.
type Layer interface {
	Forward(x kiln.Tensor) kiln.Tensor
}

// Sequential applies layers in order. Their variables are named by position, as in "2.weight".
type Sequential []Layer

// Forward implements [Layer].
func (s Sequential) Forward(x kiln.Tensor) kiln.Tensor {
	s = slices.Clone(s)
	for i := range s {
		// These two give the same values and gradients in either order, and pooling first leaves less to rectify.
		if activation, _ := s[i].(Activation); activation == ReLU && i+1 < len(s) {
			if _, pools := s[i+1].(maxPool); pools {
				s[i], s[i+1] = s[i+1], s[i]
			}
		}
		layer := s[i]
		if layer == nil {
			x.Graph().Fail("layer %d of the Sequential is nil", i)
		}
		x = layer.Forward(x)
	}
	return x
}

// Func makes a function a layer. It should use no variables, because [kiln.Vars] cannot see into a closure.
type Func func(x kiln.Tensor) kiln.Tensor

// Forward implements [Layer].
func (f Func) Forward(x kiln.Tensor) kiln.Tensor { return f(x) }

// Flatten is a layer that joins every axis but the first.
type Flatten struct{}

// Forward implements [Layer].
func (Flatten) Forward(x kiln.Tensor) kiln.Tensor { return x.Flatten(1, -1) }

func node(t kiln.Tensor) *ir.Node { return bridge.Node(t) }

func tensor(n *ir.Node) kiln.Tensor { return bridge.Tensor(n).(kiln.Tensor) }

// optional reads a weight of x's trace that may be left out: as nil, a nil *kiln.Var or the zero Tensor.
func optional(x kiln.Tensor, weight kiln.Operand) *ir.Node {
	switch w := weight.(type) {
	case nil:
	case kiln.Tensor:
		if !w.IsZero() {
			return node(w)
		}
	case *kiln.Var:
		if w != nil {
			return node(x.Graph().Read(w))
		}
	default:
		x.Graph().Fail("a weight is a Tensor or a *Var, not a %T", weight)
	}
	return nil
}

func required(x kiln.Tensor, weight kiln.Operand) *ir.Node {
	n := optional(x, weight)
	if n == nil {
		x.Graph().Fail("the weight is missing")
	}
	return n
}
