package sim_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/half"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/curand"
	"github.com/kiln/kiln/internal/nv/driver"
)

func convert[From, To any](values []From, f func(From) To) []To {
	out := make([]To, len(values))
	for i, x := range values {
		out[i] = f(x)
	}
	return out
}

// An operand is n multiples of 1/8, which every type holds exactly, on the host and on the device.
type operand struct {
	typ    cublaslt.Type
	values []float64
	addr   uintptr
}

func newOperand(g gpu, typ cublaslt.Type, n, salt int64) operand {
	o := operand{typ: typ}
	for i := range n {
		o.values = append(o.values, float64((i*i+salt*i+salt)%17-8)/8)
	}
	floats := convert(o.values, func(x float64) float32 { return float32(x) })
	switch typ {
	case cublaslt.F64:
		o.addr = upload(g, o.values...)
	case cublaslt.F32:
		o.addr = upload(g, floats...)
	case cublaslt.F16:
		o.addr = upload(g, convert(floats, half.ToF16)...)
	case cublaslt.BF16:
		o.addr = upload(g, convert(floats, half.ToBF16)...)
	}
	return o
}

func (o operand) check(g gpu, what string) {
	var got []float64
	n, tolerance := len(o.values), 1e-6
	switch o.typ {
	case cublaslt.F64:
		got = download[float64](g, o.addr, n)
	case cublaslt.F32:
		got = convert(download[float32](g, o.addr, n), func(x float32) float64 { return float64(x) })
	case cublaslt.F16:
		got = convert(download[uint16](g, o.addr, n), func(x uint16) float64 { return float64(half.FromF16(x)) })
		tolerance = 0x1p-11
	case cublaslt.BF16:
		got = convert(download[uint16](g, o.addr, n), func(x uint16) float64 { return float64(half.FromBF16(x)) })
		tolerance = 0x1p-8
	}
	for i, want := range o.values {
		if !(math.Abs(got[i]-want) <= tolerance*(math.Abs(want)+1)) {
			g.Fatalf("%s[%d] is %v, want %v", what, i, got[i], want)
		}
	}
}

// checkProduct runs a padded batch of two products from a graph, and checks the padding too.
func checkProduct(g gpu, h cublaslt.Handle, in, out cublaslt.Type, epilogue cublaslt.Epilogue, variant int) {
	const m, n, k, ld, stride, alpha, beta = 5, 3, 70, 72, 72 * 72, 0.5, -2
	gemm := cublaslt.Gemm{
		M: m, N: n, K: k, Batch: 2, TransA: variant&1 != 0, TransB: variant&2 != 0, DeviceScalars: variant&4 != 0,
		A: cublaslt.Matrix{Type: in, LD: ld, Stride: stride}, B: cublaslt.Matrix{Type: in, LD: ld},
		C: cublaslt.Matrix{Type: out, LD: 6, Stride: 18}, D: cublaslt.Matrix{Type: out, LD: 7, Stride: 21},
		Epilogue: epilogue, MaxWorkspace: 1024,
	}
	a, b, c := newOperand(g, in, 2*stride, 1), newOperand(g, in, stride, 2), newOperand(g, out, 36, 3)
	d, bias := newOperand(g, out, 42, 4), newOperand(g, out, m, 5)
	scalars, width := upload[float32](g, alpha, beta), uintptr(4)
	if in == cublaslt.F64 {
		scalars, width = upload[float64](g, alpha, beta), 8
	}
	plan := must(cublaslt.NewPlan(gemm))
	algos, workspace := must(plan.Algorithms(h, 8)), must(driver.Alloc(1024))
	exec := g.capture(func() {
		g.ok(plan.Run(h, g.stream, algos[variant%3], cublaslt.Operands{
			A: a.addr, B: b.addr, C: c.addr, D: d.addr, Bias: bias.addr, Alpha: alpha, Beta: beta,
			AlphaAddr: scalars, BetaAddr: scalars + width, Workspace: workspace, WorkspaceSize: 1024,
		}))
	})
	plan.Destroy()
	g.ok(exec.Launch(g.stream))

	at := func(values []float64, transposed bool, row, col int) float64 {
		if transposed {
			row, col = col, row
		}
		return values[col*ld+row]
	}
	for e := range 2 * m * n {
		batch, i, j := e/(m*n), e%m, e/m%n
		var dot float64
		for l := range k {
			dot += at(a.values[batch*stride:], gemm.TransA, i, l) * at(b.values, gemm.TransB, l, j)
		}
		y := alpha*dot + beta*c.values[batch*18+j*6+i]
		if epilogue == cublaslt.Bias {
			y += bias.values[i]
		}
		d.values[batch*21+j*7+i] = y
	}
	for name, o := range map[string]operand{"C": c, "D": d, "bias": bias} {
		o.check(g, fmt.Sprintf("%+v: %s", []any{in, out, epilogue, variant}, name))
	}
}

func TestProducts(t *testing.T) {
	onGPU(t, func(g gpu) {
		const f32, f64, f16, bf16 = cublaslt.F32, cublaslt.F64, cublaslt.F16, cublaslt.BF16
		h := must(cublaslt.NewHandle())
		pairs := [][2]cublaslt.Type{{f32, f32}, {f64, f64}, {f16, f16}, {f16, f32}, {bf16, bf16}, {bf16, f32}}
		for i, types := range pairs {
			for j := range 8 {
				checkProduct(g, h, types[0], types[1], []cublaslt.Epilogue{0, cublaslt.Bias}[j%2], i+j)
			}
		}
	})
}

func TestProductContracts(t *testing.T) {
	onGPU(t, func(g gpu) {
		h := must(cublaslt.NewHandle())
		run := func(gemm cublaslt.Gemm, o cublaslt.Operands) error {
			plan := must(cublaslt.NewPlan(gemm))
			defer plan.Destroy()
			algos, err := plan.Algorithms(h, 1)
			if err != nil {
				return err
			}
			return plan.Run(h, g.stream, algos[0], o)
		}
		x, d, workspace := upload[float32](g, 1, 1+0x1p-12), must(driver.Alloc(4)), upload[int32](g, 0)
		scalar := cublaslt.Gemm{M: 1, N: 1, K: 1, MaxWorkspace: 4}
		o := cublaslt.Operands{A: x, B: x + 4, D: d, Alpha: 1, Workspace: workspace, WorkspaceSize: 4}
		if err := run(scalar, o); !errors.Is(err, cublaslt.ErrNotSupported) {
			g.Errorf("a misaligned operand: %v", err)
		}
		scalar.B.Align = 4
		g.ok(run(scalar, o))
		expect[float32](g, "beta 0 over NaN", d, 1+0x1p-12)
		expect[int32](g, "the workspace", workspace, -1)
		scalar.Compute, o.Beta = cublaslt.ComputeTF32, 1
		g.ok(run(scalar, o))
		expect[float32](g, "tf32 in place", d, 2+0x1p-12)

		for name, c := range map[string]struct {
			gemm cublaslt.Gemm
			want cublaslt.Status
		}{
			"a short column": {cublaslt.Gemm{M: 2, N: 1, K: 1, A: cublaslt.Matrix{LD: 1}}, 7},
			"mixed factors": {cublaslt.Gemm{M: 1, N: 1, K: 1, A: cublaslt.Matrix{Type: cublaslt.BF16}},
				cublaslt.ErrNotSupported},
		} {
			if err := run(c.gemm, o); !errors.Is(err, c.want) {
				g.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		}
		scalar.K = 2
		g.ok(run(scalar, o))
		g.refused("a factor past its allocation", g.stream.Synchronize(), 700)
	})
}

func TestRandomFills(t *testing.T) {
	onGPU(t, func(g gpu) {
		const n = 10000
		out := must(driver.Alloc(8 * n))
		uniform := func(gen curand.Generator) []float32 {
			g.ok(gen.Uniform(out, n, false))
			return download[float32](g, out, n)
		}
		gen := must(curand.NewGenerator(g.stream, 1))
		first := uniform(gen)
		if low, high := slices.Min(first), slices.Max(first); !(low > 0 && low < 0.01 && high > 0.99 && high <= 1) {
			g.Errorf("uniform numbers from %v to %v", low, high)
		}
		if slices.Equal(first, uniform(gen)) || slices.Equal(first, uniform(must(curand.NewGenerator(g.stream, 2)))) {
			g.Error("the numbers repeat")
		}
		if !slices.Equal(first, uniform(must(curand.NewGenerator(g.stream, 1)))) {
			g.Error("one seed gave different numbers")
		}

		g.ok(gen.Normal(out, n, true, 3, 2))
		var mean, variance float64
		for _, x := range download[float64](g, out, n) {
			mean, variance = mean+x/n, variance+(x-3)*(x-3)/n
		}
		if !(math.Abs(mean-3) < 0.1 && math.Abs(variance-4) < 0.3) {
			g.Errorf("mean %v and variance %v, want 3 and 4", mean, variance)
		}
		if gen.Normal(out, 3, false, 0, 1) == nil {
			g.Error("an odd length was accepted")
		}
	})
}
