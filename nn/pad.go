package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// PadValue pads with this number. The default is 0.
func PadValue(x float64) Option { return option("PadValue", x) }

// PadReflect pads with the input's mirror image, without repeating its edge: c b | a b c | b a.
func PadReflect() Option { return option("PadReflect", true) }

// PadReplicate pads with the input's edge: a a | a b c | c c.
func PadReplicate() Option { return option("PadReplicate", true) }

// PadCircular pads with the input's other end: b c | a b c | a b.
func PadCircular() Option { return option("PadCircular", true) }

var padModes = []string{"PadValue", "PadReflect", "PadReplicate", "PadCircular"}

// padMode returns the name of the option that says what to pad with, or "".
func (o *options) padMode() (mode string) {
	for _, name := range padModes {
		if o.has(name) {
			o.require(mode == "", "%s does not go with %s", mode, name)
			mode = name
		}
	}
	return mode
}

// Pad returns a layer that pads the last axes. The amounts come in pairs, before and after, starting from the last
// axis as PyTorch's do. A negative one removes positions. It takes one of the options [PadValue], [PadReflect],
// [PadReplicate] and [PadCircular].
func Pad(amounts []int, opts ...Option) Layer {
	o, amounts := parse(opts, padModes...), slices.Clone(amounts)
	return Func(func(x kiln.Tensor) kiln.Tensor {
		o.check(x)
		if len(amounts)%2 != 0 || len(amounts) > 2*x.Rank() {
			x.Graph().Fail("the padding %v is not a pair of amounts for each of some axes of %v", amounts, node(x).Type)
		}
		y := node(x)
		for i := 0; i < len(amounts); i += 2 {
			y = padAxis(y, y.Rank()-1-i/2, amounts[i], amounts[i+1], o)
		}
		return tensor(y)
	})
}

func padAxis(x *ir.Node, axis, before, after int, o options) *ir.Node {
	mode := o.padMode()
	o.check(tensor(x))
	if mode == "" || mode == "PadValue" {
		return x.Pad(axis, before, after, get(o, "PadValue", 0.0))
	}
	if mode == "PadCircular" { // it wraps what is left after cutting, where the others cut last
		x = x.Pad(axis, min(before, 0), min(after, 0), 0)
		before, after = max(before, 0), max(after, 0)
	}
	length, wanted := x.Dim(axis), max(before, after)
	if wanted > 0 &&
		(length == 0 || mode == "PadReflect" && wanted >= length || mode == "PadCircular" && wanted > length) {
		tensor(x).Graph().Fail("axis %d of %v is too short for %s to add %d positions", axis, x.Type, mode, wanted)
	}
	border := func(count, edge, mirrored, wrapped int) *ir.Node {
		switch mode {
		case "PadReflect":
			return x.Slice(axis, mirrored, count, 1).Flip(axis)
		case "PadCircular":
			return x.Slice(axis, wrapped, count, 1)
		}
		return x.Slice(axis, edge, 1, 1).Broadcast(x.Shape.With(axis, count))
	}
	parts := []*ir.Node{x}
	if before > 0 {
		parts = slices.Insert(parts, 0, border(before, 0, 1, length-before))
	}
	if after > 0 {
		parts = append(parts, border(after, length-1, length-1-after, 0))
	}
	return ir.Concat(axis, parts...).Pad(axis, min(before, 0), min(after, 0), 0)
}
