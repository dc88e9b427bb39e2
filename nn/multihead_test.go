package nn_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// scramble gives every variable random values, so that no bias is zero.
func scramble(t *testing.T, eng *kiln.Engine, model any) {
	t.Helper()
	seed := 100
	for _, v := range kiln.Vars(model).All() {
		values := enginetest.Floats(t, enginetest.Random(seed, v.Shape()...))
		for i := range values {
			values[i] *= 0.3
		}
		must(t, eng.Set(v, kiln.NewArray(values, v.Shape()...)))
		seed++
	}
}

// agreeWithGradients fails unless two functions of the same inputs agree, and so do their gradients for those inputs
// and the model.
func agreeWithGradients(
	t *testing.T, eng *kiln.Engine, model any, got, want func(in []kiln.Tensor) kiln.Tensor, in ...*kiln.Array,
) {
	t.Helper()
	results := func(eng *kiln.Engine, f func([]kiln.Tensor) kiln.Tensor) []*kiln.Array {
		scramble(t, eng, model)
		return enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			y, wrt := f(in), []any{kiln.Vars(model)}
			for _, x := range in {
				wrt = append(wrt, x)
			}
			return append([]kiln.Tensor{y},
				kiln.Grad(y.Mul(g.Const(enginetest.Random(9, y.Shape()...))).Sum(), wrt...)...)
		}, in)
	}
	expected := results(enginetest.Open(t, "ref"), want)
	for i, a := range results(eng, got) {
		enginetest.Near(t, fmt.Sprint("result ", i), a, expected[i], enginetest.TolF32)
	}
}

// headByHead is attention over projected [N, T, heads*4] and [N, S, groups*4], as a textbook has it.
// The bias broadcasts to [N, T, S].
func headByHead(q, k, v kiln.Tensor, bias kiln.Operand, turn func(kiln.Tensor) kiln.Tensor) kiln.Tensor {
	queries, keys, values := q.Split(2, q.Dim(2)/4), k.Split(2, k.Dim(2)/4), v.Split(2, v.Dim(2)/4)
	var heads []kiln.Tensor
	for h, query := range queries {
		group := h * len(keys) / len(queries)
		heads = append(heads,
			turn(query).MatMul(turn(keys[group]).T()).Div(2).Add(bias).Softmax(2).MatMul(values[group]))
	}
	return kiln.Concat(2, heads...)
}

func futureBias(g *kiln.Graph, n int) kiln.Tensor {
	at := g.Arange(kiln.Int32, n)
	return kiln.Where(at.LessEqual(at.Unsqueeze(1)), g.Full(kiln.Float32, 0), math.Inf(-1))
}

func turnBy100(x kiln.Tensor) kiln.Tensor { return nn.Rotate(x, 100) }

func multiheadFormula(
	m *nn.MultiheadAttention, in []kiln.Tensor, bias kiln.Operand, turn func(kiln.Tensor) kiln.Tensor,
) kiln.Tensor {
	g := in[0].Graph()
	three := func(v *kiln.Var) []kiln.Tensor {
		all := g.Read(v)
		return append([]kiln.Tensor{all.Slice(0, 0, 16)}, all.Slice(0, 16, all.Dim(0)).Split(0, 2)...)
	}
	var p [3]kiln.Tensor
	for i, own := range []*kiln.Var{m.QProjWeight, m.KProjWeight, m.VProjWeight} {
		if own != nil {
			p[i] = in[i].MatMul(g.Read(own).T())
		} else {
			p[i] = in[i%len(in)].MatMul(three(m.InProjWeight)[i].T())
		}
		if m.InProjBias != nil {
			p[i] = p[i].Add(three(m.InProjBias)[i])
		}
	}
	return m.OutProj.Forward(headByHead(p[0], p[1], p[2], bias, turn))
}

func TestMultiheadAttention(t *testing.T) {
	x, plain := enginetest.Random(1, 2, 5, 16), nn.Identity.Forward
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		t.Run("self, with the batch second", func(t *testing.T) {
			m := nn.NewMultiheadAttention(16, 4)
			agreeWithGradients(t, eng, m, func(in []kiln.Tensor) kiln.Tensor { return m.Forward(in[0], in[0], in[0]) },
				func(in []kiln.Tensor) kiln.Tensor {
					return multiheadFormula(m, []kiln.Tensor{in[0].Transpose(0, 1)}, 0, plain).Transpose(0, 1)
				}, x)
		})
		t.Run("causal, grouped and rotary", func(t *testing.T) {
			m := nn.NewMultiheadAttention(16, 4, nn.BatchFirst(), nn.KeyHeads(2), nn.Rotary(100), nn.NoBias())
			agreeWithGradients(t, eng, m, func(in []kiln.Tensor) kiln.Tensor {
				return m.Forward(in[0], in[0], in[0], nn.Causal())
			},
				func(in []kiln.Tensor) kiln.Tensor {
					return multiheadFormula(m, in, futureBias(in[0].Graph(), 5), turnBy100)
				}, x)
		})
		for _, widths := range [][2]int{{16, 16}, {6, 3}} {
			t.Run(fmt.Sprint("cross with padding ", widths), func(t *testing.T) {
				m := nn.NewMultiheadAttention(16, 4, nn.BatchFirst(), nn.KeyHeads(1),
					nn.KeyWidths(widths[0], widths[1]))
				seen := func(g *kiln.Graph) kiln.Tensor {
					return g.Const(kiln.NewArray([]bool{true, true, false, true, false, false}, 2, 1, 3))
				}
				agreeWithGradients(t, eng, m, func(in []kiln.Tensor) kiln.Tensor {
					return m.Forward(in[0], in[1], in[2], nn.Mask(seen(in[0].Graph()).Unsqueeze(1)))
				}, func(in []kiln.Tensor) kiln.Tensor {
					return multiheadFormula(m, in, seen(in[0].Graph()).Cast(kiln.Float32).Log(), plain)
				}, x, enginetest.Random(2, 2, 3, widths[0]), enginetest.Random(3, 2, 3, widths[1]))
			})
		}
	})
}

func TestMultiheadAttentionStartsAsPyTorchDoes(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	for want, m := range map[string]*nn.MultiheadAttention{
		"in_proj_weight [192 64] 0.153, in_proj_bias [192] 0.000, " +
			"out_proj.weight [64 64] 0.125, out_proj.bias [64] 0.000": nn.NewMultiheadAttention(64, 4),

		"q_proj_weight [64 64] 0.216, k_proj_weight [64 32] 0.250, v_proj_weight [64 86] 0.200, " +
			"out_proj.weight [64 64] 0.125": nn.NewMultiheadAttention(64, 4, nn.KeyWidths(32, 86), nn.NoBias()),
	} {
		var got []string
		for name, v := range kiln.Vars(m).All() {
			a, err := eng.Get(v)
			must(t, err)
			bound := 0.0
			for _, x := range enginetest.Floats(t, a) {
				bound = max(bound, math.Abs(x))
			}
			got = append(got, fmt.Sprintf("%s %v %.3f", name, v.Shape(), bound))
		}
		if got := strings.Join(got, ", "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAttentionLayersRefuseMisuse(t *testing.T) {
	eng, m := enginetest.Open(t, "cpu"), nn.NewMultiheadAttention(8, 2, nn.BatchFirst())
	self := func(m *nn.MultiheadAttention, opts ...nn.Option) nn.Func {
		return func(x kiln.Tensor) kiln.Tensor { return m.Forward(x, x, x, opts...) }
	}
	sample := func(opt nn.Option) nn.Func { return func(x kiln.Tensor) kiln.Tensor { return nn.Sample(x, opt) } }
	for want, f := range map[string]nn.Func{
		"8 cannot be divided among 3 heads": self(nn.NewMultiheadAttention(8, 3)),
		"among 0 heads":                     self(nn.NewMultiheadAttention(8, 0)),
		"among 3 heads of keys":             self(nn.NewMultiheadAttention(8, 4, nn.KeyHeads(3))),
		"no option Causal":                  self(nn.NewMultiheadAttention(8, 2, nn.Causal())),
		"no option Rotary":                  self(m, nn.Rotary(10)),
		"last axes must agree":              self(nn.NewMultiheadAttention(8, 2, nn.KeyWidths(4, 4))),
		"not made by its constructor":       self(&nn.MultiheadAttention{}),
		"has an odd number":                 self(nn.NewMultiheadAttention(8, 8, nn.Rotary(10))),
		"rotary positions is 0":             self(nn.NewMultiheadAttention(8, 2, nn.Rotary(0))),
		"the cache is f32[1 2 9 4]":         self(m, nn.Cached(m.NewCache(1, 9))),
		"the cache is f32[2 2 2 4]":         self(m, nn.Cached(m.NewCache(2, 2))),
		"needs three axes":                  func(x kiln.Tensor) kiln.Tensor { return self(m)(x.At(0, 0)) },
		"Offset has no effect": func(x kiln.Tensor) kiln.Tensor {
			return self(m, nn.Offset(x.Graph().Full(kiln.Int32, 1)))(x)
		},
		"the offset is f32":         func(x kiln.Tensor) kiln.Tensor { return nn.Rotate(x, 10, nn.Offset(x.Sum())) },
		"the width of the MLP is 0": nn.NewTransformerBlock(8, 2, nn.FeedForward(0)).Forward,
		"dropout rate 2":            nn.NewTransformerBlock(8, 2, nn.DropoutRate(2)).Forward,
		"the temperature is -1":     sample(nn.Temperature(-1)),
		"TopK is 0":                 sample(nn.TopK(0)),
		"TopP is NaN":               sample(nn.TopP(math.NaN())),
		"a float for each row":      func(x kiln.Tensor) kiln.Tensor { return nn.Sample(x, nn.Draws(x)) },
		"need an axis of classes":   func(x kiln.Tensor) kiln.Tensor { return nn.Sample(x.Sum()) },
	} {
		program := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{f(in[0])} })
		if _, err := program.Run(t.Context(), enginetest.Random(1, 2, 3, 8)); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
