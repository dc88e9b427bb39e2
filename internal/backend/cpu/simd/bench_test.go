package simd

import (
	"fmt"
	"testing"
	"time"
)

// fastest reports and returns the nanoseconds of step's fastest run, which other work on the machine disturbs least.
// Steps of little work are timed several at a time.
func fastest(b *testing.B, work int, step func()) float64 {
	repeats := 1 + (1<<20)/work
	best := time.Hour
	for b.Loop() {
		start := time.Now()
		for range repeats {
			step()
		}
		best = min(best, time.Since(start))
	}
	nanoseconds := float64(best.Nanoseconds()) / float64(repeats)
	b.ReportMetric(nanoseconds, "ns/op")
	return nanoseconds
}

func reportRate(b *testing.B, multiplyAdds int, step func()) {
	b.ReportMetric(2*float64(multiplyAdds)/fastest(b, multiplyAdds, step), "GFLOP/s")
}

func BenchmarkElementwise(b *testing.B) {
	const n = 2048
	r := newRand(1)
	dst, x, y := Alloc(n), random(r, n), random(r, n)
	Abs(x, x)
	for _, c := range elementwiseCases {
		b.Run(c.name, func(b *testing.B) {
			b.ReportMetric(n/fastest(b, 16*n, func() { c.run(dst, x, y, y, 2) }), "Gvalue/s")
		})
	}
}

// dense returns a row-major matrix for 'N' and a column-major one for 'T'.
func dense(order byte, data []float32, rows, cols int) Matrix {
	if order == 'T' {
		return Matrix{data, 1, rows}
	}
	return Matrix{data, cols, 1}
}

// BenchmarkGEMM uses GOMAXPROCS threads.
func BenchmarkGEMM(b *testing.B) {
	for _, c := range []struct {
		orders  string
		m, n, k int
	}{
		{"NN", 48, 64, 64}, {"NT", 64, 64, 32}, {"NN", 64, 32, 64}, {"TN", 64, 32, 64},
		{"NT", 256, 512, 512}, {"NN", 256, 512, 512}, {"TN", 512, 512, 256}, {"NN", 1536, 1536, 1536},
		{"NT", 1, 2048, 2048}, {"NN", 1, 2048, 2048}, {"NT", 8, 2048, 2048}, {"NN", 8, 2048, 2048},
		{"NT", 16, 2048, 2048}, {"NN", 16, 2048, 2048}, {"NT", 64, 2048, 512},
		{"NN", 2048, 1, 2048}, {"TN", 2048, 1, 2048},
		{"NT", 256, 10, 512}, {"NN", 256, 512, 10}, {"TN", 10, 512, 256}, {"TN", 64, 288, 25088},
	} {
		b.Run(fmt.Sprintf("%s/%dx%dx%d", c.orders, c.m, c.n, c.k), func(b *testing.B) {
			p, r := newTestPool(b, 0), newRand(1)
			g := GEMM{
				M: c.m, N: c.n, K: c.k, Alpha: 1, C: Alloc(c.m * c.n), LDC: c.n,
				A: dense(c.orders[0], random(r, c.m*c.k), c.m, c.k),
				B: dense(c.orders[1], random(r, c.k*c.n), c.k, c.n),
			}
			reportRate(b, c.m*c.n*c.k, func() { p.GEMM(&g) })
		})
	}
}

// BenchmarkBF16 times products of bfloat16 values, widened and as the machine does them best.
func BenchmarkBF16(b *testing.B) {
	for _, s := range [][3]int{
		{48, 64, 64}, {16, 2048, 2048}, {256, 2048, 2048}, {2048, 2048, 256}, {4096, 384, 1536}, {2048, 16, 512},
		{512, 512, 4},
	} {
		for _, orders := range []string{"NN", "NT", "TN"} {
			m, n, k, r := s[0], s[1], s[2], newRand(1)
			g := inBF16(GEMM{
				M: m, N: n, K: k, Alpha: 1, C: Alloc(m * n), LDC: n,
				A: dense(orders[0], random(r, m*k), m, k), B: dense(orders[1], random(r, k*n), k, n),
			})
			for _, way := range []string{"widened", "best"} {
				b.Run(fmt.Sprintf("%s/%dx%dx%d/%s", orders, m, n, k, way), func(b *testing.B) {
					p := newTestPool(b, 0)
					g.AIsBF16 = way == "best"
					reportRate(b, m*n*k, func() { p.GEMM(&g) })
				})
			}
		}
	}
}

// BenchmarkLayer times the three products of training a linear layer. It goes round enough layers for the weights to
// come from memory each time.
func BenchmarkLayer(b *testing.B) {
	const batch, width, layers = 256, 2048, 6
	r := newRand(1)
	x, dy, out := random(r, batch*width), random(r, batch*width), Alloc(batch*width)
	var weights, momenta [layers][]float32
	for i := range layers {
		weights[i], momenta[i] = random(r, width*width), random(r, width*width)
	}
	var w, momentum []float32
	run := func(name string, describe func() GEMM) {
		b.Run(name, func(b *testing.B) {
			p, i := newTestPool(b, 0), 0
			reportRate(b, batch*width*width, func() {
				w, momentum, i = weights[i], momenta[i], (i+1)%layers
				g := describe()
				p.GEMM(&g)
			})
		})
	}
	run("forward", func() GEMM {
		return GEMM{M: batch, N: width, K: width, Alpha: 1,
			A: Matrix{x, width, 1}, B: Matrix{w, 1, width}, C: out, LDC: width}
	})
	run("input", func() GEMM {
		return GEMM{M: batch, N: width, K: width, Alpha: 1,
			A: Matrix{dy, width, 1}, B: Matrix{w, width, 1}, C: out, LDC: width}
	})
	update := func(_, row, rows, col, cols int) {
		for at := row*width + col; rows > 0; at, rows = at+width, rows-1 {
			AXPY(w[at:at+cols], momentum[at:], -1e-6, w[at:])
		}
	}
	run("update", func() GEMM {
		return GEMM{
			M: width, N: width, K: batch, Alpha: 1, Beta: 0.9, A: Matrix{dy, 1, width}, B: Matrix{x, width, 1},
			C: momentum, LDC: width, Finish: update, Prefetch: w,
		}
	})
}

func BenchmarkFor(b *testing.B) {
	p := newTestPool(b, 0)
	for b.Loop() {
		p.For(p.Threads(), func(int, int) {})
	}
}

func BenchmarkConv(b *testing.B) {
	for _, c := range []Conv{
		conv2D(128, 28, 1, 32, 1, 3, 1), conv2D(128, 14, 32, 64, 1, 3, 1), conv2D(4, 224, 3, 64, 1, 7, 2),
		conv2D(16, 32, 64, 64, 1, 3, 1), conv2D(32, 16, 128, 256, 1, 3, 2), conv2D(32, 4, 512, 512, 1, 3, 1),
		conv2D(8, 56, 144, 144, 144, 3, 1), conv2D(8, 28, 256, 256, 32, 3, 1),
	} {
		r := newRand(1)
		nx, nw, ny := c.lengths()
		x, w, y, result := random(r, nx), random(r, nw), random(r, ny), Alloc(max(nx, nw, ny))
		name := fmt.Sprintf("%dx%dx%d-%d,g%d,k%d,s%d",
			c.Batch, c.In[2], c.InChannels, c.OutChannels, c.Groups, c.Kernel[2], c.Stride[2])
		run := func(pass string, step func(*Pool)) {
			b.Run(name+"/"+pass, func(b *testing.B) {
				p := newTestPool(b, 0)
				reportRate(b, ny*(nw/c.OutChannels), func() { step(p) })
			})
		}
		run("forward", func(p *Pool) { p.ConvForward(&c, result, x, w) })
		run("data", func(p *Pool) { p.ConvBackwardData(&c, result, y, w) })
		run("weights", func(p *Pool) { p.ConvBackwardWeights(&c, result, x, y) })
	}
}
