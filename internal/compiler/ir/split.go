package ir

import "slices"

// Split cuts an axis into equal parts. It is a composite so that its gradient is one Concat, not a sum of pads.
type Split struct{ Axis, Parts int }

// Split applies the composite of that name.
func (n *Node) Split(axis, parts int) []*Node {
	part := Type{n.DType, n.Shape.With(n.Axis(axis), n.Dim(axis)/parts)}
	return Apply(Split{n.Axis(axis), parts}, slices.Repeat([]Type{part}, parts), n)
}

// Name implements [Composite].
func (Split) Name() string { return "Split" }

// Expand implements [Composite].
func (s Split) Expand(in []*Node) []*Node {
	parts, length := make([]*Node, s.Parts), in[0].Shape[s.Axis]/s.Parts
	for i := range parts {
		parts[i] = in[0].Slice(s.Axis, i*length, length, 1)
	}
	return parts
}

// Grad implements [Differentiable].
func (s Split) Grad(_, y, dy []*Node) []*Node {
	parts := slices.Clone(dy)
	for i := range parts {
		if parts[i] == nil {
			parts[i] = y[i].Like(0)
		}
	}
	return []*Node{Concat(s.Axis, parts...)}
}
