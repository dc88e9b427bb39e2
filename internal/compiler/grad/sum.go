package grad

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// sum adds up the terms of a gradient, and gives it a type. It returns nil if there are none.
//
// A term may be as large as a table and hold one row of it. Such terms are not made one by one: many slices are joined,
// and each scatter goes into the sum so far.
func sum(terms []*ir.Node, d ir.DType) *ir.Node {
	var total *ir.Node
	var scatters []*ir.Node
	for _, term := range joinSlices(terms) {
		// A few scatters of one element to each row are left to become comparisons, which fuse.
		s := scatteredOnZeros(term)
		if s != nil && (len(terms) > manySlices || s.In[1].Shape[s.Attr.(ir.Scatter).Axis] > 1) {
			scatters = append(scatters, term)
			continue
		}
		total = plus(total, term, d)
	}
	for _, term := range scatters {
		if s := scatteredOnZeros(term); total != nil {
			base := total.Cast(s.DType).Reshape(s.Shape...)
			term = base.Scatter(s.Attr.(ir.Scatter).Axis, s.In[1], s.In[2], true).Reshape(term.Shape...)
		}
		total = term
	}
	if total == nil {
		return nil
	}
	return total.Cast(d)
}

// plus adds two terms of a gradient of type d, of which either may be nil. A sum of 16-bit terms is a float32.
func plus(a, b *ir.Node, d ir.DType) *ir.Node {
	switch wide := ir.Promote(d, ir.F32); {
	case a == nil:
		return b
	case b == nil:
		return a
	default:
		return a.Cast(wide).Add(b.Cast(wide))
	}
}

// scatteredOnZeros returns the node under n's reshapes and casts, if it is the gradient of a gather.
func scatteredOnZeros(n *ir.Node) *ir.Node {
	for n.Op == ir.OpReshape || n.Op == ir.OpCast {
		n = n.In[0]
	}
	if s, ok := n.Attr.(ir.Scatter); ok && s.Add && n.In[0].IsConst(0) {
		return n
	}
	return nil
}

// manySlices is the most padded terms that are added up as they are, which fuses.
const manySlices = 8

// joinSlices replaces terms that are padded with zeros along one axis, if there are many, by as few concatenations as
// their overlaps allow.
func joinSlices(terms []*ir.Node) []*ir.Node {
	if len(terms) <= manySlices {
		return terms
	}
	var out []*ir.Node
	byAxis := make([][]*ir.Node, terms[0].Rank())
	for _, term := range terms {
		if axis := paddedAxis(term); axis >= 0 {
			byAxis[axis] = append(byAxis[axis], term)
		} else {
			out = append(out, term)
		}
	}
	for axis, pads := range byAxis {
		if len(pads) > manySlices {
			pads = concatenated(pads, axis)
		}
		out = append(out, pads...)
	}
	return out
}

// paddedAxis returns the one axis along which n is padded with zeros, or -1.
func paddedAxis(n *ir.Node) int {
	if pad, ok := n.Attr.(ir.Pad); !ok || pad.Fill != (ir.Scalar{}) {
		return -1
	}
	for axis, length := range n.In[0].Shape {
		if n.Shape.With(axis, length).Equal(n.In[0].Shape) {
			return axis
		}
	}
	return -1
}

func concatenated(pads []*ir.Node, axis int) []*ir.Node {
	type row struct {
		parts []*ir.Node
		end   int
	}
	whole := pads[0]
	fillTo := func(r *row, position int) {
		if position > r.end {
			r.parts = append(r.parts, whole.Builder().Full(whole.DType, 0, whole.Shape.With(axis, position-r.end)...))
		}
	}
	start := func(pad *ir.Node) int { return pad.Attr.(ir.Pad).Before[axis] }
	slices.SortStableFunc(pads, func(a, b *ir.Node) int { return start(a) - start(b) })
	var rows []*row
	for _, pad := range pads {
		i := slices.IndexFunc(rows, func(r *row) bool { return r.end <= start(pad) })
		if i < 0 {
			i, rows = len(rows), append(rows, &row{})
		}
		fillTo(rows[i], start(pad))
		rows[i].parts, rows[i].end = append(rows[i].parts, pad.In[0]), start(pad)+pad.In[0].Shape[axis]
	}
	out := make([]*ir.Node, len(rows))
	for i, r := range rows {
		fillTo(r, whole.Shape[axis])
		out[i] = ir.Concat(axis, r.parts...)
	}
	return out
}
