package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// localCase is attention under Window or Packed. Past some thousands of keys it goes through blocks of queries.
type localCase struct {
	batch, queries, keys, window int
	packed, causal               bool
	bias                         []int // its shape, if there is one
}

func (c localCase) inputs() arrays {
	const heads, width = 2, 8
	in := arrays{
		et.Random(1, c.batch, heads, c.queries, width),
		et.Random(2, c.batch, 1, c.keys, width), et.Random(3, c.batch, 1, c.keys, width),
	}
	if c.bias != nil {
		in = append(in, et.Random(4, c.bias...))
	}
	return in
}

// sequences returns numbers [batch, queries] for sequences of rising lengths, which differ from row to row.
func (c localCase) sequences(g *kiln.Graph) tensor {
	rows := g.Arange(kiln.Float32, c.batch).Unsqueeze(1)
	return g.Arange(kiln.Float32, c.queries).Add(rows.Mul(37)).Add(0.5).Sqrt().Div(3).Cast(kiln.Int32)
}

func (c localCase) attend(in tensors, opts ...nn.Option) tensor {
	if c.causal {
		opts = append(opts, nn.Causal())
	}
	return nn.Attention(in[0], in[1], in[2], opts...)
}

func (c localCase) withOptions(opts ...nn.Option) formula {
	return func(in ...tensor) tensors {
		opts := append([]nn.Option{nn.Window(c.window)}, opts...)
		if c.packed {
			opts = append(opts, nn.Packed(c.sequences(in[0].Graph())))
		}
		if c.bias != nil {
			opts = append(opts, nn.Mask(in[3]))
		}
		return tensors{c.attend(in, opts...)}
	}
}

func (c localCase) withMask(in ...tensor) tensors {
	g := in[0].Graph()
	mask := g.Full(kiln.Float32, 0, c.queries, c.keys)
	if c.bias != nil {
		mask = mask.Add(in[3])
	}
	if c.window > 0 {
		distances := g.Arange(kiln.Int32, c.queries).Unsqueeze(1).Sub(g.Arange(kiln.Int32, c.keys)).Abs()
		mask = kiln.Where(distances.Less(c.window), mask, math.Inf(-1))
	}
	if c.packed {
		numbers := c.sequences(g).Unsqueeze(1)
		mask = kiln.Where(numbers.Unsqueeze(3).Equal(numbers.Unsqueeze(2)), mask, math.Inf(-1))
	}
	return tensors{c.attend(in, nn.Mask(mask))}
}

func (c localCase) skipIfSimulated(t *testing.T, eng *kiln.Engine) {
	t.Helper()
	if eng.GPU() != nil && sim.Active() && c.queries*c.keys > 1<<21 {
		t.Skip("it is too large for the simulator")
	}
}

func TestLocalAttention(t *testing.T) {
	t.Parallel()
	for _, c := range []localCase{
		{batch: 2, queries: 40, keys: 40, window: 1},
		{batch: 2, queries: 40, keys: 40, window: 7, packed: true, causal: true},
		{batch: 2, queries: 40, keys: 40, packed: true, bias: []int{2, 40, 40}},
		{batch: 1, queries: 50, keys: 20, window: 21},
		{batch: 1, queries: 530, keys: 2600, window: 30, bias: []int{2600}},
		{batch: 2, queries: 2570, keys: 2570, window: 129, packed: true, causal: true},
		{batch: 1, queries: 3300, keys: 3100, window: 100, bias: []int{3300, 3100}},
		{batch: 1, queries: 4101, keys: 4101, packed: true},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			in := c.inputs()
			want := et.Run(t, et.Open(t, "cpu"), formula(formula(c.withMask).withGradients).step, in)
			et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				c.skipIfSimulated(t, eng)
				step := formula(c.withOptions().withGradients).step
				compare(t, et.Run(t, eng, step, in), want, et.TolF32)
				compare(t, et.Run(t, eng, step, in, kiln.WithPrecision(kiln.BF16)), want, et.TolBF16)
			})
		})
	}
}

// With dropout the result is linear in the values, if the gradient draws the same mask.
func TestLocalAttentionDropsTheSameWeightsInItsGradient(t *testing.T) {
	t.Parallel()
	for _, bias := range [][]int{nil, {2600}} {
		c := localCase{batch: 1, queries: 530, keys: 2600, window: 20, causal: true, bias: bias}
		et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
			for precision, tolerance := range map[kiln.Precision]float64{kiln.FP32: 1e-3, kiln.BF16: et.TolBF16} {
				out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
					y := c.withOptions(nn.DropoutRate(0.5))(in...)[0]
					squares := y.Mul(y.Detach()).Sum()
					kept := c.withOptions()(in...)[0].Square().Sum()
					return tensors{squares, kiln.Grad(squares, in[2])[0].Mul(in[2]).Sum(), squares.Div(kept)}
				}, c.inputs(), kiln.Training(), kiln.WithPrecision(precision))
				et.Near(t, fmt.Sprint("the gradient's sum in ", precision), out[1], out[0], tolerance)
				if gain := et.Floats(t, out[2])[0]; gain < 1.5 {
					t.Errorf("in %v, dropping half multiplies the result's square by %v", precision, gain)
				}
			}
		})
	}
}

func TestWindowOverACache(t *testing.T) {
	t.Parallel()
	c := localCase{batch: 2, queries: 12, keys: 12, window: 5, causal: true}
	want := et.Run(t, et.Open(t, "ref"), formula(c.withMask).step, c.inputs())
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		cache := nn.NewCache(kiln.Float32, c.batch, 1, 16, 8)
		got := et.Run(t, eng, func(g *kiln.Graph, in ...tensor) tensors {
			var pieces tensors
			for _, piece := range [][2]int{{0, 8}, {8, 9}, {9, 12}} {
				part := func(i int) tensor { return in[i].Slice(2, piece[0], piece[1]) }
				f := c.withOptions(nn.Cached(cache), nn.Offset(g.Full(kiln.Int32, float64(piece[0]))))
				pieces = append(pieces, f(part(0), part(1), part(2))...)
			}
			return tensors{kiln.Concat(2, pieces...)}
		}, c.inputs())
		compare(t, got, want, et.TolF32)
	})
}

// BenchmarkLocalAttention takes a gradient. Time should follow the length under a window, and memory under both.
func BenchmarkLocalAttention(b *testing.B) {
	for _, c := range []localCase{
		{queries: 1 << 13, window: 256}, {queries: 1 << 15, window: 256}, {queries: 1 << 17, window: 256},
		{queries: 1 << 13, packed: true}, {queries: 1 << 14, packed: true},
	} {
		c.batch, c.keys, c.causal = 1, c.queries, true
		b.Run(fmt.Sprintf("length=%d/window=%d/packed=%v", c.queries, c.window, c.packed), func(b *testing.B) {
			eng, in := et.Open(b, "auto"), c.inputs()
			p := eng.Compile(formula(c.withOptions().gradients).step, kiln.WithPrecision(kiln.BF16))
			et.Call(b, p, in...)
			for b.Loop() {
				et.Call(b, p, in...)
			}
			_, peak := eng.Memory()
			b.ReportMetric(float64(peak)/(1<<20), "MiB")
		})
	}
}
