package ops

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
)

// The IR has no ops on bits, so these use arithmetic, which wraps around.
var bitOps = map[string]op{
	"BitwiseAnd": bitwise(ir.OpMin), "BitwiseOr": bitwise(ir.OpMax), "BitwiseXor": bitwise(ir.OpNe),

	"BitwiseNot": one("x", "", func(c *call) *ir.Node {
		return c.bitValues().All(ir.OpAdd).Cast(c.in[0].DType).Sub(c.in[0])
	}),
	"BitShift": one("x count", "!direction=LEFT|RIGHT", func(c *call) *ir.Node {
		x, count, values := c.in[0], c.in[1].Cast(ir.I64), c.bitValues()
		pick := func(values *ir.Node) *ir.Node {
			return values.Gather(0, count.Reshape(count.Size())).Reshape(count.Shape...)
		}
		y := x.Mul(pick(values))
		if c.text("direction", "") == "RIGHT" { // as for an unsigned number, the top bit moves like any other
			negative, top := x.Lt(x.Scalar(0)), values.Slice(0, values.Size()-1, 1, 1).Reshape()
			y = x.Sub(top.Mask(negative)).Div(pick(values)).Add(pick(values.Flip(0)).Mask(negative))
		}
		return y.Mask(count.Scalar(0).Le(count).And(count.Lt(count.Scalar(float64(values.Size())))))
	}),
}

// bitValues returns what each bit of the inputs' type is worth. In a signed type the last is negative.
func (c *call) bitValues() *ir.Node {
	d := c.in[0].DType
	c.require(d.IsInt() && c.in[len(c.in)-1].DType == d, "it takes integers of one type, not %s", c.types())
	typ := ir.Type{DType: d, Shape: ir.Shape{8 * d.Size()}}
	data := raw.Make(typ.Bytes())
	for i := range typ.Shape[0] {
		d.Put(data, i, ir.Scalar{I: 1 << i})
	}
	return c.literal(typ, data)
}

// bitwise spreads the bits of its inputs along a new axis, and combines them as bools.
func bitwise(o ir.Op) op {
	return one("a b", "", func(c *call) *ir.Node {
		values := c.bitValues()
		bits := func(x *ir.Node) *ir.Node {
			x = x.Unsqueeze(-1)
			negative := x.Lt(x.Scalar(0)) // then its bits are the opposite of those of -(x+1)
			return negative.Select(x.Shift(1).Neg(), x).Div(values).Binary(ir.OpRem, x.Scalar(2)).Not().Eq(negative)
		}
		return values.Mask(bits(c.in[0]).Binary(o, bits(c.in[1]))).Sum(-1).Squeeze(-1).Cast(values.DType)
	})
}

// holdUnsigned gives a model's uint32 and uint64 values the signed types of their widths, if it only works on their
// bits and casts them back. That is how exporters shift signed integers. It returns the Casts that it has changed.
func holdUnsigned(g *wire.Graph) map[*wire.Node]bool {
	held, casts, safe := map[string]ir.DType{}, map[*wire.Node]bool{}, true
	var constants []*wire.Tensor
	hold := func(name string, t *wire.Tensor) {
		if t != nil && t.Element.Signed().Valid() {
			held[name], constants = t.Element.Signed(), append(constants, t)
		}
	}
	graphs := []*wire.Graph{g}
	Walk(g, func(n *wire.Node) { graphs = append(graphs, subgraphs(n)...) })
	for _, g := range graphs {
		for _, t := range g.Initializers {
			hold(t.Name, t)
		}
		for _, n := range g.Nodes {
			var from ir.DType
			for _, name := range n.Inputs {
				from = max(from, held[name])
			}
			to := castTarget(n)
			switch {
			case len(n.Outputs) == 0:
			case n.Op == "Constant" && len(n.Attrs) == 1:
				hold(n.Outputs[0], n.Attrs[0].Tensor)
			case !from.Valid() && to.Signed().Valid():
				held[n.Outputs[0]], casts[n] = to.Signed(), true
			case !from.Valid(), to.DType().IsInt() && to.DType().Size() <= from.Size():
			case n.Op == "BitShift", n.Op == "Identity", strings.HasPrefix(n.Op, "Bitwise"):
				held[n.Outputs[0]] = from
			default:
				safe = false
			}
		}
		safe = safe && !slices.ContainsFunc(g.Outputs, func(v wire.Value) bool { return held[v.Name].Valid() })
	}
	if !safe {
		return nil
	}
	for _, t := range constants {
		t.DType = t.Element.Signed()
		t.Element = wire.ElementOf(t.DType)
	}
	for n := range casts {
		n.Attr("to").Ints[0] = int(wire.ElementOf(castTarget(n).Signed()))
	}
	return casts
}

// castTarget returns the type that a Cast gives, and 0 for any other node.
func castTarget(n *wire.Node) wire.Element {
	to := n.Attr("to")
	if n.Op != "Cast" || to == nil || len(to.Ints) != 1 {
		return 0
	}
	return wire.Element(to.Ints[0])
}
