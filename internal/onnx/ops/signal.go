package ops

import (
	"math"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// The last axis of a signal holds a real part, and may hold an imaginary one.
var signalOps = map[string]op{
	"HannWindow": cosineWindow(0.5, 0.5, 0), "HammingWindow": cosineWindow(25.0/46, 21.0/46, 0),
	"BlackmanWindow": cosineWindow(0.42, 0.5, 0.08),

	"MelWeightMatrix": one("bands# length# rate# low# high#", "output_datatype:d", melWeights),

	"DFT": one("x length?# axis?#", "axis:i inverse:i onesided:i", func(c *call) *ir.Node {
		x, axis := c.in[0], 1
		if c.Opset >= 20 {
			axis = -2
		}
		x = x.Swap(append(c.list(2, "axis"), axis)[0], -2)
		length := x.Dim(-2)
		if c.flag("inverse") && c.flag("onesided") {
			length = 2 * (length - 1)
		}
		y := c.fourier(x, append(c.list(1, ""), length)[0], c.flag("inverse"), c.flag("onesided"))
		return y.Swap(append(c.list(2, "axis"), axis)[0], -2)
	}),
	"STFT": one("x step# window? length?#", "onesided:i", func(c *call) *ir.Node {
		x, window, lengths := c.in[0], c.optional(2), c.list(3, "")
		if x.Rank() == 2 { // as PyTorch writes it
			x = x.Unsqueeze(2)
		}
		if window != nil {
			lengths = append(lengths, window.Size())
		}
		c.require(x.Rank() == 3 && len(lengths) > 0,
			"it needs a signal of three axes, and a window or a length, not %s", c.types())
		frames := x.Window(1, lengths[0], c.knownInts(c.in[1])[0], 1).T()
		if window != nil {
			frames = frames.Mul(window.Reshape(lengths[0], 1))
		}
		return c.fourier(frames, lengths[0], false, c.int("onesided", 1) != 0)
	}),
}

func cosineWindow(a0, a1, a2 float64) op {
	return one("size#", "periodic:i output_datatype:d", func(c *call) *ir.Node {
		size := c.knownInts(c.in[0])[0]
		phase := c.b.Iota(ir.F64, ir.Shape{size}, 0).Scale(2 * math.Pi / float64(size-1+c.int("periodic", 1)))
		y := phase.Unary(ir.OpCos).Scale(-a1).Add(phase.Scale(2).Unary(ir.OpCos).Scale(a2)).Shift(a0)
		return y.Cast(c.dtype("output_datatype", ir.F32))
	})
}

// melWeights has a triangle for each band. Their corners are evenly spaced in mels, and then rounded down to bins.
func melWeights(c *call) *ir.Node {
	bands, length := c.tableSize(c.knownInts(c.in[0])[0]), c.tableSize(c.knownInts(c.in[1])[0])
	mel := func(input int) float64 { return math.Log1p(c.knownFloats(c.in[input])[0] / 700) }
	low, high, rate, corners := mel(3), mel(4), c.knownFloats(c.in[2])[0], make([]float64, bands+2)
	for i := range corners {
		hertz := 700 * math.Expm1(low+(high-low)*float64(i)/float64(len(corners)))
		corners[i] = math.Floor(float64(length+1) * hertz / rate)
	}
	corner := func(i int) *ir.Node { return c.floatVector(ir.F64, corners[i:i+bands]) }
	bin, peak := c.b.Iota(ir.F64, ir.Shape{length/2 + 1, 1}, 0), corner(1)
	foot := bin.Lt(peak).Select(corner(0), corner(2))
	slope := bin.Sub(peak).Abs().Div(foot.Sub(peak).Abs()).Neg().Shift(1).Binary(ir.OpMax, bin.Scalar(0))
	return bin.Eq(peak).Select(bin.Scalar(1), slope).Cast(c.dtype("output_datatype", ir.F32))
}

// fourier transforms n points along the last axis but one, as a matrix product. That is in float64, so that faint
// bins keep their digits at any precision. If half, the spectrum is that of a real signal, and has only its first half.
func (c *call) fourier(x *ir.Node, n int, inverse, half bool) *ir.Node {
	c.require(x.DType.IsFloat() && c.tableSize(n) > 0 &&
		(x.Dim(-1) == 1 || x.Dim(-1) == 2), "%v is not a signal that has %d points", x.Type, n)
	from, to, parts, turn, gain := n, n, 2, -2*math.Pi/float64(n), 1.0
	switch {
	case half && inverse:
		from, parts = n/2+1, 1
	case half:
		to = n/2 + 1
	}
	if inverse {
		turn, gain = -turn, 1/float64(n)
	}
	// A row of roots is what a real input, and then an imaginary one, adds to the two parts of an output.
	roots := make([]float64, 0, 4*n)
	for i := range n {
		sin, cos := math.Sincos(turn * float64(i))
		roots = append(roots, gain*cos, gain*sin, -gain*sin, gain*cos)
	}
	from, given := min(from, x.Dim(-2)), x.Dim(-1)
	in, out := c.b.Iota(ir.I64, ir.Shape{from, 1, 1, 1}, 0), c.b.Iota(ir.I64, ir.Shape{1, 1, to, 1}, 2)
	table := c.floatVector(ir.F64, roots).Reshape(n, 2, 1, 2).Slice(1, 0, given, 1).Slice(3, 0, parts, 1)
	matrix := table.Gather(0, in.Mul(out).Binary(ir.OpRem, in.Scalar(float64(n))))
	if half && inverse { // each inner bin stands for its mirror image too
		matrix = in.Not().Or(in.Scale(2).Eq(in.Scalar(float64(n)))).Select(matrix, matrix.Scale(2))
	}
	outer := x.Shape[:x.Rank()-2]
	rows := x.Slice(-2, 0, from, 1).Cast(ir.F64).Reshape(outer.Size(), from*given)
	y := rows.MatMul(matrix.Reshape(from*given, to*parts))
	return y.Reshape(append(outer[:len(outer):len(outer)], to, parts)...).Cast(x.DType)
}
