package cpu_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"golang.org/x/sys/unix"
)

func processorTime(b *testing.B) time.Duration {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now)
	if err != nil {
		b.Fatal(err)
	}
	return time.Duration(now.Nano())
}

// against runs a step and a baseline in turn, and reports the step's least processor time and its speed-up.
func against(b *testing.B, eng *kiln.Engine, step, baseline kiln.Step, in ...*kiln.Array) {
	programs, best := []*kiln.Program{eng.Compile(step), eng.Compile(baseline)}, []time.Duration{time.Hour, time.Hour}
	for _, p := range programs {
		et.Call(b, p, in...)
	}
	for b.Loop() {
		for i, p := range programs {
			start := processorTime(b)
			et.Call(b, p, in...)
			best[i] = min(best[i], processorTime(b)-start)
		}
	}
	b.ReportMetric(float64(best[0]), "ns/op")
	b.ReportMetric(float64(best[1])/float64(best[0]), "speed-up")
}

// BenchmarkAttention compares the kernel with the expansion. A bias hides the keys from length on.
func BenchmarkAttention(b *testing.B) {
	for _, c := range []struct {
		name                                               string
		d                                                  kiln.DType
		batch, heads, groups, queries, keys, length, width int
	}{
		{"bert", kiln.Float32, 8, 12, 12, 128, 128, 128, 64},
		{"bert", kiln.Float32, 1, 12, 12, 512, 512, 512, 64},
		{"minilm", kiln.Float32, 32, 12, 12, 128, 128, 128, 32},
		{"minilm", kiln.Float32, 32, 12, 12, 16, 16, 16, 32},
		{"causal", kiln.Float32, 1, 14, 2, 256, 256, 256, 64},
		{"decode", kiln.Float32, 1, 14, 2, 1, 2048, 2048, 64},
		{"decode", kiln.Float32, 1, 12, 12, 1, 1024, 1024, 64},
		{"decode", kiln.BFloat16, 1, 14, 2, 1, 2048, 2048, 64},
		{"decode", kiln.BFloat16, 1, 14, 2, 1, 8192, 256, 64},
	} {
		b.Run(fmt.Sprint(c.name, "/", c.d, []int{c.batch, c.heads, c.queries, c.length, c.keys}), func(b *testing.B) {
			a := ir.Attention{Scale: 0.125, Biased: c.name != "causal", Causal: c.name == "causal"}
			step := func(f func(in []*ir.Node) *ir.Node) kiln.Step {
				return func(g *kiln.Graph, x ...kiln.Tensor) []kiln.Tensor {
					in := []*ir.Node{bridge.Node(x[0]).Swap(1, 2), bridge.Node(x[1]), bridge.Node(x[2])}
					if a.Biased {
						bias := kiln.Where(g.Arange(kiln.Int32, c.keys).Less(c.length), 0.0, math.Inf(-1))
						in = append(in, bridge.Node(bias.Cast(c.d)).Reshape(1, 1, 1, c.keys))
					}
					return []kiln.Tensor{bridge.Tensor(f(in).Swap(1, 2)).(kiln.Tensor)}
				}
			}
			keys := func(seed int) *kiln.Array { return et.Random(seed, c.batch, c.groups, c.keys, c.width).Cast(c.d) }
			against(b, et.Open(b, "cpu", kiln.Threads(1)),
				step(func(in []*ir.Node) *ir.Node { return a.Of(in...) }),
				step(func(in []*ir.Node) *ir.Node { return a.Expand(in)[0] }),
				et.Random(1, c.batch, c.queries, c.heads, c.width).Cast(c.d), keys(2), keys(3))
		})
	}
}

// layers returns a step that applies each of enough weights to overflow the caches, and sums the results.
func layers(elements int, layer func() func(x kiln.Tensor) kiln.Tensor) kiln.Step {
	var all []func(kiln.Tensor) kiln.Tensor
	for range max(1<<26/elements, 1) {
		all = append(all, layer())
	}
	return func(_ *kiln.Graph, x ...kiln.Tensor) []kiln.Tensor {
		sum := all[0](x[0])
		for _, f := range all[1:] {
			sum = sum.Add(f(x[0]))
		}
		return []kiln.Tensor{sum}
	}
}

// floatLayers is layers for weights [out, in] or, if not transposed, [in, out].
func floatLayers(d kiln.DType, in, out int, transposed bool) kiln.Step {
	values := kiln.Constant(0.01) // variables would share an array
	return layers(in*out, func() func(kiln.Tensor) kiln.Tensor {
		if transposed {
			w := kiln.NewBuffer(d, values, out, in)
			return func(x kiln.Tensor) kiln.Tensor { return nn.Affine(x, w, nil) }
		}
		w := kiln.NewBuffer(d, values, in, out)
		return func(x kiln.Tensor) kiln.Tensor { return x.MatMul(w) }
	})
}

// BenchmarkQuantizedWeights compares 8-bit and 4-bit weights with float32 ones.
func BenchmarkQuantizedWeights(b *testing.B) {
	for _, size := range [][2]int{{896, 4864}, {4864, 896}} {
		in, out := size[0], size[1]
		for _, bits := range []int{8, 4} {
			for _, rows := range []int{1, 8, 256} {
				b.Run(fmt.Sprintf("in=%d/int%d/rows=%d", in, bits, rows), func(b *testing.B) {
					eng, values := et.Open(b, "cpu", kiln.Threads(1)), et.Random(1, out, in)
					quantized := layers(in*out, func() func(kiln.Tensor) kiln.Tensor {
						w := nn.NewQuantizedWeight(out, in, bits)
						err := w.Set(eng, values)
						if err != nil {
							b.Fatal(err)
						}
						return func(x kiln.Tensor) kiln.Tensor { return nn.Affine(x, w, nil) }
					})
					against(b, eng, quantized, floatLayers(kiln.Float32, in, out, true), et.Random(2, rows, in))
				})
			}
		}
	}
}

// BenchmarkHalfWeights compares 16-bit weights with float32 ones.
func BenchmarkHalfWeights(b *testing.B) {
	const in, out = 896, 4864
	for _, d := range []kiln.DType{kiln.BFloat16, kiln.Float16} {
		for _, transposed := range []bool{true, false} {
			for _, rows := range []int{1, 3, 8, 16, 256} {
				b.Run(fmt.Sprintf("%v/transposed=%v/rows=%d", d, transposed, rows), func(b *testing.B) {
					against(b, et.Open(b, "cpu", kiln.Threads(1)), floatLayers(d, in, out, transposed),
						floatLayers(kiln.Float32, in, out, transposed), et.Random(2, rows, in))
				})
			}
		}
	}
}
