package kiln_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// mapRows applies f to each row of x, in a loop with no state.
func mapRows(x kiln.Tensor, f func(row kiln.Tensor) kiln.Tensor) kiln.Tensor {
	_, ys := kiln.Scan(nil, tensors{x}, func(_, x tensors) (next, y tensors) { return nil, tensors{f(x[0])} })
	return ys[0]
}

func TestScanCarriesStateAndGradients(t *testing.T) {
	w := param(2)
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			last, ys := kiln.Scan(in[:1], in[1:], func(state, x tensors) (next, y tensors) {
				return tensors{state[0].Mul(w).Add(x[0])}, state
			})
			return append(tensors{last[0], ys[0]}, kiln.Grad(last[0], in[0], in[1], w)...)
		}, arrays(vector(1), vector(3, 5, 7)))
		for i, want := range [][]float64{{37}, {1, 5, 15}, {8}, {4, 2, 1}, {29}} {
			holds(t, out[i], want...)
		}
	})
}

func TestScanInsideAScan(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			y := mapRows(in[0], func(row kiln.Tensor) kiln.Tensor {
				return mapRows(row, func(x kiln.Tensor) kiln.Tensor { return x.Mul(row.Sum()) })
			})
			return append(tensors{y}, kiln.Grad(y.Sum(), in[0])...)
		}, arrays(kiln.NewArray([]float32{1, 2, 3, 4}, 2, 2)))
		holds(t, out[0], 3, 6, 21, 28)
		holds(t, out[1], 6, 6, 14, 14)
	})
}

func TestScanMisuse(t *testing.T) {
	type T = kiln.Tensor
	w, eng := param(1, 2, 3), enginetest.Open(t, "cpu")
	loop := func(state, xs tensors, next func(state tensors) tensors) T {
		last, _ := kiln.Scan(state, xs, func(state, _ tensors) (_, _ tensors) { return next(state), nil })
		return last[0]
	}
	same := func(state tensors) tensors { return state }
	inBody := func(f func(row T)) func(T) T {
		return func(x T) T { return mapRows(x, func(row T) T { f(row); return row }) }
	}
	for _, c := range []struct {
		want   string
		misuse func(x T) T
	}{
		{"no sequence", func(x T) T { return loop(tensors{x}, nil, same) }},
		{"one length", func(x T) T { return loop(tensors{x}, tensors{x, x.T()}, same) }},
		{"at least 1", func(x T) T { return loop(tensors{x}, tensors{x.Slice(0, 0, 0)}, same) }},
		{"axis 0", func(x T) T { return loop(tensors{x}, tensors{x.Sum()}, same) }},
		{"zero Tensor", func(x T) T { return loop(tensors{{}}, tensors{x}, same) }},
		{
			"into [f32[3 2]]", func(x T) T {
				return loop(tensors{x}, tensors{x}, func(s tensors) tensors { return tensors{s[0].T()} })
			},
		},
		{"into []", func(x T) T { return loop(tensors{x}, tensors{x}, func(tensors) tensors { return nil }) }},
		{"inside the body", inBody(func(row T) { row.Graph().Assign(w, row) })},
		{"inside the body", inBody(func(row T) { row.Keep("row") })},
		{"outside", func(x T) (leaked T) {
			mapRows(x, func(row T) T { leaked = row.Exp(); return row })
			return leaked
		}},
	} {
		fails(t, attempt(eng.Compile(unary(c.misuse)), enginetest.Random(1, 2, 3)), c.want, "scan_test.go")
	}
}

func TestDropoutInAScanDiffersByStep(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			y := mapRows(in[0], nn.Dropout(0.5).Forward)
			return tensors{y, kiln.Grad(y.Sum(), in[0])[0]}
		}, kiln.Training())
		var masks [][]float64
		for range 2 {
			out := enginetest.Call(t, p, kiln.NewArray(slices.Repeat([]float32{1}, 4*64), 4, 64))
			enginetest.Near(t, "the gradient", out[1], out[0], 0)
			for mask := range slices.Chunk(enginetest.Floats(t, out[0]), 64) {
				if slices.ContainsFunc(masks, func(earlier []float64) bool { return slices.Equal(earlier, mask) }) {
					t.Fatalf("mask %d repeats an earlier one: %v", len(masks), mask)
				}
				masks = append(masks, mask)
			}
		}
	})
}

func TestChecksInAScanNameTheStep(t *testing.T) {
	table := param(10, 20, 30)
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			return tensors{mapRows(in[0], func(index kiln.Tensor) kiln.Tensor {
				g.Check(index.NotEqual(1), "one is unlucky")
				return g.Read(table).Take(0, index)
			})}
		})
		for want, last := range map[string]int32{"one is unlucky": 1, "index 7": 7} {
			err := attempt(p, kiln.NewArray([]int32{0, 2, 2, 0, 0, last}, 3, 2))
			fails(t, err, want)
			if !slices.Equal(dataError(t, err).Index, []int{2, 1}) {
				t.Errorf("%v is not at [2 1]", err)
			}
		}
		holds(t, enginetest.Call(t, p, kiln.NewArray([]int32{0, 2, 2, 0, 0, 0}, 3, 2))[0], 10, 30, 30, 10, 10, 10)
	})
}
