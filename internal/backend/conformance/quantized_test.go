package conformance

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// exactIn returns a matrix that so many bits hold exactly: whole numbers times a power of two, which differs between
// rows and between groups, with the given extreme among each 32.
func exactIn(extreme, rows, columns int) *kiln.Array {
	r, values := rand.New(rand.NewPCG(uint64(rows), 0)), make([]float32, rows*columns)
	for i := range values {
		row, column, level := i/columns, i%columns, r.IntN(2*extreme-1)-extreme+1
		if column%32 == 0 {
			level = extreme * (1 - row%2*2)
		}
		values[i] = float32(level) / float32((8+extreme/127*120)<<((row+column/64)%3))
	}
	return kiln.NewArray(values, rows, columns)
}

// With operands that lose nothing by rounding, a quantized weight gives what its floats do, and so do the gradients.
func TestQuantizedWeights(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		d                         kiln.DType
		bits, group, rows, in, to int
	}{
		{kiln.Float32, 8, 32, 2, 96, 64}, {kiln.Float32, 4, 32, 14, 160, 37}, {kiln.Float32, 4, 64, 2, 100, 5},
		{kiln.BFloat16, 8, 64, 4, 7, 33}, {kiln.Float64, 4, 32, 2, 32, 32}, {kiln.Float32, 8, 32, 0, 32, 3},
		{kiln.Float32, 8, 64, 2, 4288, 17}, {kiln.Float32, 4, 32, 6, 8480, 3}, {kiln.Float32, 8, 32, 66, 32, 3},
		{kiln.Float32, 4, 32, 1, 64, 17001}, {kiln.Float32, 8, 32, 2, 32, 17001},
	} {
		values := exactIn(map[int]int{8: 127, 4: 8}[c.bits], c.to, c.in)
		in := arrays{exactIn(127, c.rows, c.in).Cast(c.d), et.Random(1, c.to).Cast(c.d), et.Indexes(2, c.to, 2, 3)}
		step := func(weight kiln.Operand, take func(index tensor) tensor) kiln.Step {
			return func(_ *kiln.Graph, in ...tensor) tensors {
				y := nn.Affine(in[0].Reshape(2-c.rows%2, (c.rows+1)/2, c.in), weight, in[1]).Tanh()
				return tensors{y, kiln.Grad(weighted(tensors{y}), in[0])[0], take(in[2])}
			}
		}
		plain := kiln.NewParam(c.d, kiln.Values(values), c.to, c.in)
		want := et.Run(t, et.Open(t, "ref"), step(plain, func(index tensor) tensor {
			return index.Graph().Read(plain).Take(0, index).Cast(kiln.Float32)
		}), in)
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			et.Each(t, func(t *testing.T, eng *kiln.Engine) {
				w := nn.NewQuantizedWeight(c.to, c.in, c.bits, nn.GroupSize(c.group))
				err := w.Set(eng, values)
				if err != nil {
					t.Fatal(err)
				}
				tolerance := map[bool]float64{false: et.TolF32, true: et.TolBF16}[c.d == kiln.BFloat16]
				compare(t, et.Run(t, eng, step(w, w.Take), in), want, tolerance)
			})
		})
	}
}

// On a GPU the products of the same few rows are one call, and the kernel before it runs inside it.
func TestQuantizedLayers(t *testing.T) {
	t.Parallel()
	for bits, rows := range map[int]int{8: 1, 4: 3} {
		run := func(eng *kiln.Engine) arrays {
			weight := func(rows, columns int) *nn.QuantizedWeight {
				w := nn.NewQuantizedWeight(rows, columns, bits)
				if err := w.Set(eng, et.Random(rows, rows, columns)); err != nil {
					t.Fatal(err)
				}
				return w
			}
			side, up, down := weight(21, 128), weight(320, 128), weight(128, 320)
			return et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
				x := in[0].Add(1)
				normal := nn.NormalizeRMS(x, nil)
				other, y := nn.Affine(normal, side, nil), nn.Affine(normal, up, nil)
				return tensors{x, other.Mul(0.1), nn.Affine(y.Mul(0.1).Tanh().Mul(0.05), down, nil)}
			}, arrays{et.Random(3, rows, 128)})
		}
		want := run(et.Open(t, "cpu"))
		et.Each(t, func(t *testing.T, eng *kiln.Engine) { compare(t, run(eng), want, et.TolBF16) })
	}
}

func TestIntegerProducts(t *testing.T) {
	for _, s := range [][4]int{{1, 1, 1, 1}, {2, 7, 33, 27}, {1, 130, 70, 300}} {
		batch, rows, columns, inner := s[0], s[1], s[2], s[3]
		bytes := func(seed int, d kiln.DType, shape ...int) *kiln.Array {
			return et.Indexes(seed, 256, shape...).Cast(d)
		}
		conform(t, fmt.Sprint(s), func(in ...tensor) tensors {
			y := ir.IntegerProduct(bridge.Node(in[0]), bridge.Node(in[1]), bridge.Node(in[2]), bridge.Node(in[3]))
			sums := bridge.Tensor(y).(tensor)
			return tensors{sums, sums.Cast(kiln.Float32).Mul(0.5).Cast(kiln.Int32).Cast(kiln.Int8)}
		}, 0, arrays{
			bytes(1, kiln.Uint8, batch, rows, inner), bytes(2, kiln.Int8, batch, columns, inner),
			bytes(3, kiln.Uint8, 1), bytes(4, kiln.Int8, batch, columns),
		})
	}
}

// Integers that are read as floats keep their signs, in whatever order they are read.
func TestIntegersAsFloats(t *testing.T) {
	for _, d := range []kiln.DType{kiln.Uint8, kiln.Int8, kiln.Int32} {
		conform(t, d.String(), func(in ...tensor) tensors {
			x := in[0].Cast(kiln.Float32)
			return tensors{x, x.Slice(1, 8, 24).Neg(), x.T().Neg(), x.Pad(1, 8, 8, 1).Neg()}
		}, 0, arrays{et.Indexes(1, 256, 9, 40).Cast(kiln.Int8).Cast(d)})
	}
}
