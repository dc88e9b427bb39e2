package nn

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// Rotary makes an attention layer [Rotate] its queries and keys, with this base.
func Rotary(base float64) Option { return option("Rotary", base) }

// Offset gives the position of a sequence's first element: an integer scalar, or [N] with one for each sequence.
// It is data, so a new value compiles nothing. The default, and the zero Tensor, is 0.
func Offset(position kiln.Tensor) Option { return option("Offset", position) }

// Rotate applies rotary positions to queries or keys [..., T, D], so that their products depend on how far apart
// they are, and not on where. Features i and i+D/2 are a pair, which at position p turns by p / base^(2i/D) radians.
// The usual base is 10000. Its options are [Offset], and [Stretch] for a model whose context was lengthened.
func Rotate(x kiln.Tensor, base float64, opts ...Option) kiln.Tensor {
	o := parse(opts, "Offset", "Stretch")
	o.require(x.Rank() >= 2, "the input is %v, and needs an axis of positions and one of features", node(x).Type)
	o.check(x)
	speeds := rotarySpeeds(x, base)
	if stretch := get[func(float64) float64](o, "Stretch", nil); stretch != nil {
		for i := range speeds {
			speeds[i] /= stretch(2 * math.Pi / speeds[i])
		}
	}
	return rotate(x, speeds, o.positions(x))
}

// Stretch slows rotary positions down. The function gets a pair of features' wavelength, in positions, and returns
// what to multiply that by. A constant is linear scaling; Llama 3 stretches only the long waves.
func Stretch(factor func(wavelength float64) float64) Option { return option("Stretch", factor) }

// rotarySpeeds returns the radians by which each pair of x's features turns from one position to the next.
func rotarySpeeds(x kiln.Tensor, base float64) []float64 {
	if !(base > 0) || math.IsInf(base, 0) {
		x.Graph().Fail("the base of the rotary positions is %v, and must be a positive number", base)
	}
	if x.Dim(-1)%2 != 0 {
		x.Graph().Fail("rotary positions turn pairs of features, and %v has an odd number", node(x).Type)
	}
	speeds := make([]float64, x.Dim(-1)/2)
	for i := range speeds {
		speeds[i] = math.Pow(base, -float64(i)/float64(len(speeds)))
	}
	return speeds
}

func rotate(x kiln.Tensor, speeds []float64, positions kiln.Tensor) kiln.Tensor {
	g, half := x.Graph(), len(speeds)
	// In float32 the angle at position 100,000 would be out by a hundredth of a radian.
	angles := positions.Cast(kiln.Float64).Mul(g.Const(kiln.NewArray(speeds)))
	wide := node(x).Wide()
	table := func(t kiln.Tensor) kiln.Tensor { return tensor(node(t).Cast(wide.DType).Barrier()) }
	angles = angles.Unsqueeze(-2)
	sin, cos := table(angles.Sin().Mul(g.Const(kiln.NewArray([]float64{-1, 1}, 2, 1)))), table(angles.Cos())
	// As one expression over both halves, it can be the epilogue of the product that makes x.
	pairs := tensor(wide).Reshape(append(x.Shape()[:x.Rank()-1], 2, half)...)
	turned := pairs.Mul(cos).Add(pairs.Flip(-2).Mul(sin)).Reshape(x.Shape()...)
	return tensor(node(turned).Cast(node(x).Float().DType))
}

// positions returns the position of each row of x [..., T, D], as [T, 1] or, from an offset for each sequence,
// as [N, 1, ..., T, 1].
func (o options) positions(x kiln.Tensor) kiln.Tensor {
	rows, offset := x.Graph().Arange(kiln.Int32, x.Dim(-2)).Unsqueeze(1), get(o, "Offset", kiln.Tensor{})
	switch {
	case offset.IsZero():
		return rows
	case node(offset).DType.IsInt() && offset.Rank() == 0:
		return rows.Add(offset)
	case !node(offset).DType.IsInt() || offset.Rank() != 1 || x.Rank() < 3 || offset.Dim(0) != x.Dim(0):
		x.Graph().Fail("the offset is %v, and must be an integer scalar, or have an integer for each sequence of %v",
			node(offset).Type, node(x).Type)
	}
	return rows.Add(offset.Reshape(append(offset.Shape(), slices.Repeat([]int{1}, x.Rank()-1)...)...))
}
