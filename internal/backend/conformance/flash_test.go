package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend/gpu"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler/ir"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

type flashCase struct {
	d                                   kiln.DType
	batch, heads, groups, queries, keys int
	causal, masked                      bool
}

var flashCases = []flashCase{
	{kiln.BFloat16, 1, 1, 1, 64, 128, false, false},
	{kiln.BFloat16, 3, 4, 2, 300, 300, true, false},
	{kiln.Float16, 3, 2, 2, 77, 333, false, true},
	{kiln.BFloat16, 3, 3, 1, 520, 70, true, true},
	{kiln.BFloat16, 2, 2, 2, 40, 400, true, false},
	{kiln.BFloat16, 1, 3, 3, 1100, 1100, true, false},
	{kiln.Float16, 36, 16, 4, 130, 200, true, true}, // a block takes several tickets, each of several heads
}

func (c flashCase) inputs() arrays {
	const width = codegen.FlashWidth
	return arrays{
		et.Random(1, c.batch, c.heads, c.queries, width).Cast(c.d),
		et.Random(2, c.batch, c.keys, c.groups, width).Cast(c.d),
		et.Random(3, c.batch, c.groups, c.keys, width).Cast(c.d),
	}
}

// mask hides every seventh key, and shows the sequences all, half or none of the others.
func (c flashCase) mask(g *kiln.Graph) tensor {
	along := g.Arange(kiln.Int32, c.keys)
	lengths := g.Arange(kiln.Int32, c.batch).Rem(3).Mul(-c.keys/2).Add(c.keys-c.keys%2).Reshape(-1, 1, 1, 1)
	return along.Less(lengths).And(along.Rem(7).NotEqual(3))
}

func (c flashCase) attend(in tensors, opts ...nn.Option) tensor {
	if c.causal {
		opts = append(opts, nn.Causal())
	}
	if c.masked {
		opts = append(opts, nn.Mask(c.mask(in[0].Graph())))
	}
	return nn.Attention(in[0], in[1].Transpose(1, 2), in[2], append(opts, nn.Scale(0.25))...)
}

func widened(in arrays) (wide arrays) {
	for _, a := range in {
		wide = append(wide, a.Cast(kiln.Float32))
	}
	return wide
}

func needFlash(t *testing.T) {
	needWGMMA(t)
	t.Cleanup(gpu.Prefer("flash", 0))
}

func TestFlashAttention(t *testing.T) {
	needFlash(t)
	check := func(name string, f formula, in arrays) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			step := formula(f.withGradients).step
			want, p := et.Run(t, et.Open(t, "cpu"), step, widened(in)), et.Open(t, "cuda").Compile(step)
			for range 3 {
				compareInNorm(t, et.Call(t, p, in...), want, 0.01)
			}
		})
	}
	for _, c := range flashCases {
		check(fmt.Sprint(c), func(in ...tensor) tensors { return tensors{c.attend(in)} }, c.inputs())
	}
	check("one product's heads", func(in ...tensor) tensors {
		parts := in[0].Split(2, 3)
		for i, x := range parts {
			parts[i] = x.Reshape(2, 200, 3, -1).Transpose(1, 2)
		}
		return tensors{nn.Attention(parts[0], parts[1], parts[2], nn.Causal())}
	}, arrays{et.Random(1, 2, 200, 9*codegen.FlashWidth).Cast(kiln.BFloat16)})
	check("scores that rise along the keys", func(in ...tensor) tensors {
		rising := in[0].Graph().Arange(kiln.Int32, 400).Div(4).Reshape(-1, 1).Broadcast(2, 400, 1).Cast(in[0].DType())
		q, k := in[0].Pad(2, 0, 1, 1), kiln.Concat(2, in[1], rising)
		return tensors{nn.Attention(q.Detach(), k, in[2], nn.Scale(0.25))}
	}, arrays{
		et.Random(1, 2, 100, 63).Cast(kiln.Float16), et.Random(2, 2, 400, 63).Cast(kiln.Float16),
		et.Random(3, 2, 400, 64).Cast(kiln.Float16),
	})
}

// Engines with one seed drop the same weights, which values of one key each bring to light.
func TestFlashAttentionWithDropout(t *testing.T) {
	needFlash(t)
	const rate, width = 0.3, codegen.FlashWidth
	for _, c := range flashCases[1:4] {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			in := c.inputs()
			// weights returns some keys' weights, as the results for one-hot values.
			weights := func(in tensors, first tensor, opts ...nn.Option) tensor {
				g := in[0].Graph()
				keys := g.Arange(kiln.Int32, c.keys).Reshape(-1, 1).Sub(first)
				oneHot := keys.Equal(g.Arange(kiln.Int32, width)).Cast(in[2].DType()).Broadcast(in[2].Shape()...)
				return c.attend(tensors{in[0], in[1], oneHot}, opts...)
			}
			var parts arrays
			for first := 0; first < c.keys; first += width {
				parts = append(parts, et.Run(t, et.Open(t, "cuda"), func(_ *kiln.Graph, in ...tensor) tensors {
					flat := tensors{in[0].Mul(0), in[1], in[2]}
					return tensors{weights(flat, in[3], nn.DropoutRate(rate)).Greater(0)}
				}, append(in[:3:3], kiln.Scalar(int32(first))), kiln.Training())...)
			}
			withGradients := func(y tensor, in tensors) tensors {
				return append(tensors{y}, kiln.Grad(weighted(tensors{y}), in[0], in[1], in[2])...)
			}
			got := et.Run(t, et.Open(t, "cuda"), func(_ *kiln.Graph, in ...tensor) tensors {
				return withGradients(c.attend(in, nn.DropoutRate(rate)), in)
			}, in, kiln.Training())

			want := et.Run(t, et.Open(t, "cpu"), func(g *kiln.Graph, in ...tensor) tensors {
				var blocks tensors
				for i := range parts {
					blocks = append(blocks, weights(in, g.Full(kiln.Int32, float64(i*width))))
				}
				p, kept := kiln.Concat(3, blocks...).Slice(3, 0, c.keys), kiln.Concat(3, in[3:]...).Slice(3, 0, c.keys)
				y := kiln.Where(kept, p.Div(1-rate), 0).Reshape(c.batch, c.groups, -1, c.keys).MatMul(in[2])
				return append(withGradients(y.Reshape(in[0].Shape()...), in),
					biases(kiln.Where(p.Greater(0), kept.Cast(kiln.Float32).Sub(1-rate), 0)))
			}, append(widened(in), parts...))
			compareInNorm(t, got, want[:4], 0.01)
			for i, z := range et.Floats(t, want[4]) {
				if !(math.Abs(z) < 5) {
					t.Errorf("statistic %d of the mask is %v standard deviations from chance", i, z)
				}
			}
		})
	}
}

// biases takes draws less their mean, and returns the z-scores of their sum, and of the products of those that are a
// few steps apart along each axis.
func biases(x tensor) tensor {
	score := func(x tensor) tensor { return x.Sum().Div(x.Square().Sum().Sqrt()) }
	scores := tensors{score(x)}
	for axis, length := range x.Shape() {
		for _, gap := range []int{1, 8, 64} {
			if gap < length-1 {
				scores = append(scores, score(x.Slice(axis, 0, length-gap).Mul(x.Slice(axis, gap, length))))
			}
		}
	}
	return kiln.Stack(0, scores...)
}

func TestFlashKernelsCompile(t *testing.T) {
	needNVRTC(t)
	t.Parallel()
	for i, c := range flashCases[1:] {
		f := codegen.Flash{
			Batch: c.batch, Heads: c.heads, Groups: c.groups, Queries: c.queries, Keys: c.keys, Scale: 0.125,
			Element: []ir.DType{ir.BF16, ir.F16}[i%2], Causal: c.causal, Biased: c.masked,
			Dropout: 0.1 * float64(i/2%2),
		}
		strides := []int{1 << 20, 64, 1024}
		backward := f.Backward(strides, strides, false, codegen.Target{Multiprocessors: 132})
		for _, k := range append(backward[:], f.Forward()) {
			compilesInRegisters(t, k, 90)
		}
	}
}
