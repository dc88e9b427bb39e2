package kiln_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// These benchmarks report ratios, each of two things measured in one run.

func fastest(times int, f func()) time.Duration {
	least := time.Hour
	for range times {
		start := time.Now()
		f()
		least = min(least, time.Since(start))
	}
	return least
}

// BenchmarkLoad gives all that a load allocates, which is at least its peak, over what the model takes.
func BenchmarkLoad(b *testing.B) {
	const elements = 1 << 26
	var file bytes.Buffer
	stored := kiln.NewParam(kiln.BFloat16, kiln.Init{}, elements)
	if err := enginetest.Open(b, "cpu").Save(&file, kiln.Vars(stored)); err != nil {
		b.Fatal(err)
	}
	for d, size := range map[kiln.DType]int{kiln.BFloat16: 2, kiln.Float32: 4} {
		b.Run(d.String(), func(b *testing.B) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for b.Loop() {
				eng, v := enginetest.Open(b, "cpu"), kiln.NewParam(d, kiln.Init{}, elements)
				if err := errors.Join(eng.Load(bytes.NewReader(file.Bytes()), kiln.Vars(v)), eng.Close()); err != nil {
					b.Fatal(err)
				}
			}
			runtime.ReadMemStats(&after)
			b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(b.N*elements*size), "allocated/model")
		})
	}
}

func BenchmarkCompileStackedRows(b *testing.B) {
	for name, f := range map[string]func(row kiln.Tensor) kiln.Tensor{
		"elementwise": kiln.Tensor.Tanh,
		"reduced":     func(row kiln.Tensor) kiln.Tensor { return row.Softmax(0) },
		"multiplied":  func(row kiln.Tensor) kiln.Tensor { return row.MatMul(row.Broadcast(16, 16)) },
	} {
		b.Run(name, func(b *testing.B) {
			eng := enginetest.Open(b, "cpu")
			step := func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				parts := make([]kiln.Tensor, in[0].Dim(0))
				for i := range parts {
					parts[i] = f(in[0].At(0, i))
				}
				return kiln.Grad(kiln.Stack(0, parts...).Square().Sum(), in[0])
			}
			compile := func(rows int) time.Duration {
				return fastest(3, func() {
					p := eng.Compile(step)
					defer p.Close()
					if err := p.Prepare(b.Context(), enginetest.Random(1, rows, 16)); err != nil {
						b.Fatal(err)
					}
				})
			}
			for b.Loop() {
				b.ReportMetric(float64(compile(1500))/float64(compile(150)), "1500/150")
			}
		})
	}
}

func BenchmarkGradientOfTakes(b *testing.B) {
	const tableBytes = 1 << 20
	type tensors = []kiln.Tensor
	for name, sum := range map[string]func(table, indexes kiln.Tensor) kiln.Tensor{
		"in a Go loop": func(table, indexes kiln.Tensor) kiln.Tensor {
			sum := table.Graph().Full(kiln.Float32, 0)
			for i := range indexes.Dim(0) {
				sum = sum.Add(table.Take(0, indexes.At(0, i))).Tanh()
			}
			return sum
		},
		"in a Scan": func(table, indexes kiln.Tensor) kiln.Tensor {
			first := table.Graph().Full(kiln.Float32, 0, 2, 64)
			last, _ := kiln.Scan(tensors{first}, tensors{indexes}, func(sum, index tensors) (next, y tensors) {
				return tensors{sum[0].Add(table.Take(0, index[0])).Tanh()}, nil
			})
			return last[0]
		},
	} {
		b.Run(name, func(b *testing.B) {
			eng := enginetest.Open(b, "cpu")
			p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
				return tensors{kiln.Grad(sum(in[0], in[1]).Sum(), in[0])[0].Square().Sum()}
			})
			table, indexes := enginetest.Random(1, tableBytes/256, 64), enginetest.Indexes(2, 4096, 64, 2)
			for b.Loop() {
				enginetest.Call(b, p, table, indexes)
			}
			_, peak := eng.Memory()
			b.ReportMetric(float64(peak)/tableBytes, "memory/table")
		})
	}
}

func BenchmarkTopK(b *testing.B) {
	for _, device := range []string{"cpu", "cuda"} {
		for name, rows := range map[string]int{"1 row": 1, "32 rows": 32} {
			b.Run(device+"/"+name, func(b *testing.B) {
				eng := enginetest.Open(b, device)
				x := kiln.NewBuffer(kiln.Float32, kiln.Normal(0, 1), rows, 50000)
				kept := kiln.NewBuffer(kiln.Int64, kiln.Init{}, rows, 5)
				took := func(k int) time.Duration {
					p := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
						_, positions := g.Read(x).TopK(1, k)
						g.Assign(kept, positions.Slice(1, 0, 5))
						return nil
					}, kiln.Training())
					defer p.Close()
					return fastest(4, func() {
						for range 64/rows + 2 {
							enginetest.Call(b, p)
						}
						if err := eng.Wait(b.Context()); err != nil {
							b.Fatal(err)
						}
					})
				}
				for b.Loop() {
					b.ReportMetric(float64(took(5))/float64(took(50000)), "top5/sort")
				}
			})
		}
	}
}

func BenchmarkDeadline(b *testing.B) {
	p := enginetest.Open(b, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		y := in[0]
		for range 200 {
			y = y.MatMul(in[0]).Tanh()
		}
		return []kiln.Tensor{y}
	})
	x := enginetest.Random(1, 512, 512)
	enginetest.Call(b, p, x)
	const deadline = 20 * time.Millisecond
	for b.Loop() {
		ctx, cancel := context.WithTimeout(b.Context(), deadline)
		_, err := p.Run(ctx, x)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(deadline), "time/deadline")
}
