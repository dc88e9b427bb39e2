package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/nvrtc"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// everyConstruct has each op in each type, and each way of sharing a kernel among threads. It is never run.
func everyConstruct(g *kiln.Graph) (out tensors) {
	for _, d := range slices.Concat(otherTypes, []kiln.DType{kiln.Int4, kiln.Uint16}, floatTypes) {
		x, y := g.Normal(6, 64).Cast(d).Flip(0), g.Uniform(64).Cast(d)
		stored := kiln.Concat(0, x, x)
		out = append(out, stored.Max(1), stored.ScatterAdd(0, y.Cast(kiln.Uint8).Unsqueeze(0), y),
			stored.Pad(1, 8, 8, 1).Cast(kiln.Int64))
		if d.IsFloat() {
			out = append(out, kiln.Stack(0, append(unaries(x, x), x.Pow(y))...))
		}
		if d != kiln.Bool {
			out = append(out, binaries(stored, y)...)
		}
	}
	out = append(out, g.Uniform(8, 256).ScatterAdd(0, g.Uniform(512, 1).Cast(kiln.Int32), g.Uniform(512, 256)))
	for _, shape := range [][]int{{4096, 768}, {512, 50304}, {1 << 20, 64}, {3, 1 << 20}, {1<<16 + 1, 1 << 15}} {
		x := kiln.Concat(0, g.Uniform(shape...), g.Uniform(shape...)).Cast(kiln.BFloat16)
		out = append(out, x.Softmax(1), x.Sum(0), x.Sum(1).Sqrt(), x.Add(x.At(0, 0)))
	}
	return out
}

// onEachGPU runs a parallel subtest for each family of GPUs from a compute capability on. NVRTC needs no GPU.
func onEachGPU(t *testing.T, oldest int, test func(t *testing.T, sm int)) {
	for _, sm := range []int{75, 80, 89, 90, 120} {
		if sm < oldest {
			continue
		}
		t.Run(fmt.Sprint("sm_", sm), func(t *testing.T) {
			if sm == 120 && nvrtcBefore(t, 12, 8) {
				t.Skip("this NVRTC is older than the GPU")
			}
			t.Parallel()
			test(t, sm)
		})
	}
}

func nvrtcBefore(t *testing.T, major, minor int) bool {
	t.Helper()
	haveMajor, haveMinor, err := nvrtc.Version()
	testenv.Need(t, "nvrtc", err)
	return haveMajor < major || haveMajor == major && haveMinor < minor
}

func needNVRTC(t *testing.T) {
	t.Helper()
	if sim.Active() {
		t.Skip("tests the real compiler")
	}
	_, err := nvrtc.Load()
	testenv.Need(t, "nvrtc", err)
}

func compiles(t *testing.T, k codegen.Kernel, sm int) {
	t.Helper()
	binary, err := nvrtc.Compile(k.For(sm))
	if err != nil || len(binary.Cubin) == 0 {
		t.Fatalf("%v\n%s", err, k.Source)
	}
}

func TestKernelsCompile(t *testing.T) {
	needNVRTC(t)
	graph := &ir.Graph{}
	et.Run(t, et.Open(t, "ref"), func(g *kiln.Graph, _ ...tensor) tensors {
		for _, y := range everyConstruct(g) {
			graph.Outputs = append(graph.Outputs, bridge.Node(y))
		}
		return nil
	}, nil)
	target := compiler.Target{Claim: compiler.ProductClaim, BF16: true, F16: true, Lanes: 1, Bundles: true}
	plan, err := compiler.Compile(t.Context(), graph.Collect(), target, backend.Options{})
	if err != nil {
		t.Fatal(err)
	}
	onEachGPU(t, 75, func(t *testing.T, sm int) {
		for _, s := range plan.Steps {
			compiles(t, codegen.Generate(s.Kernels, codegen.Target{
				Multiprocessors: 132, SharedMemory: 227 << 10, Cluster: map[int]int{90: 8}[sm], Deterministic: sm == 75,
			}), sm)
		}
	})
}

// NVRTC 12.0 must refuse these in the ordinary way, after which the back end takes the next candidate.
func TestProductKernelsCompile(t *testing.T) {
	needNVRTC(t)
	onEachGPU(t, 90, func(t *testing.T, sm int) {
		for _, p := range []codegen.Recurrent{
			{Rows: 64, Inner: 512, Columns: 2048, InputRow: 512, WeightRow: 1, WeightColumn: 512, Aligned: true},
			{Rows: 3, Inner: 1999, Columns: 77, InputRow: 1999, WeightRow: 77, WeightColumn: 1},
		} {
			p.Result, p.Stored = &loop.Buffer{DType: ir.F32, Storage: &loop.Storage{}}, true
			k, ok := p.Generate(codegen.Target{Multiprocessors: 132, SharedMemory: 227 << 10})
			if !ok {
				t.Fatalf("%+v has no kernel", p)
			}
			if !nvrtcBefore(t, 12, 1) {
				compiles(t, k, sm)
				continue
			}
			_, err := nvrtc.Compile(k.For(sm))
			if _, refused := errors.AsType[*nvrtc.CompileError](err); !refused {
				t.Errorf("%+v: got %v, want a compile error", p, err)
			}
		}
	})
}

func TestDepthwiseKernelsCompile(t *testing.T) {
	needNVRTC(t)
	three, one := []int{3, 3}, []int{1, 1}
	windows := ir.Windows{In: []int{9, 9}, Size: three, Stride: []int{2, 2}, Dilation: one, Before: one, After: one}
	onEachGPU(t, 75, func(t *testing.T, sm int) {
		for part, d := range []ir.DType{ir.F16, ir.BF16, ir.F32} {
			conv := ir.Conv{Windows: windows, Groups: 40 + part, Result: ir.ConvPart(part)}
			depthwise := codegen.Depthwise{Conv: conv, DType: d, Batch: 2}
			for _, k := range depthwise.Generate(codegen.Target{Multiprocessors: 132}) {
				compiles(t, k, sm)
			}
		}
	})
}

// planOf compiles a step for a GPU that takes every fusion which accept does.
func planOf(t *testing.T, step kiln.Step, in arrays, accept func(*compiler.Step) bool) *compiler.Plan {
	graph := &ir.Graph{}
	et.Open(t, "ref").Compile(func(g *kiln.Graph, in ...tensor) tensors {
		for _, y := range step(g, in...) {
			graph.Outputs = append(graph.Outputs, bridge.Node(y))
		}
		for _, x := range in {
			graph.Inputs = append(graph.Inputs, bridge.Node(x).Type)
		}
		return nil
	}).Prepare(t.Context(), in...) //nolint:errcheck // The trace is all that is wanted.
	target := compiler.Target{BF16: true, F16: true, InRegisters: true, Lanes: 1}
	target.Claim = func(n *ir.Node) (compiler.Claim, bool) {
		claim, ok := compiler.ProductClaim(n)
		_, isLoss := n.Attr.(ir.ProductLoss)
		return claim, ok || isLoss
	}
	target.Accept = func(fusions []compiler.Fusion) (accepted []bool, _ error) {
		for _, f := range fusions {
			accepted = append(accepted, accept(f.Joined))
		}
		return accepted, nil
	}
	plan, err := compiler.Compile(t.Context(), graph.Collect(), target, backend.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// Each kind of epilogue fits the tiled product, which compiles with no registers spilled.
func TestTiledKernelsCompile(t *testing.T) {
	needNVRTC(t)
	target := codegen.Target{Multiprocessors: 132, SharedMemory: 227 << 10}
	tiledProducts(func(name string, step kiln.Step, inputs func() arrays) {
		large := strings.Contains(name, "2900") && strings.Contains(name, "GELU") // which has three warpgroups
		if !strings.Contains(name, "1096") && !large {
			return
		}
		plan := planOf(t, step, inputs(), func(s *compiler.Step) bool { return s.Prologue == nil })
		s := plan.Steps[slices.IndexFunc(plan.Steps, func(s *compiler.Step) bool { return s.Call != nil })]
		p := codegen.Tiled{
			Finish: codegen.Finish{
				Rows: s.Call.Dim(0), Columns: s.Call.Dim(1), Result: s.Out[0].Buffer, Stored: !s.ResultInRegisters,
				Epilogue: s.Epilogue,
			},
			Inner: s.In[0].Shape[1:], Element: s.Call.DType, AAlongK: !s.In[0].Matrix().Transposed,
			BAlongK: s.In[1].Matrix().Transposed,
		}
		tiles := p.Tiles(target)
		if large {
			slices.Reverse(tiles)
		}
		code, ok := p.Generate(tiles[0], target)
		if !ok || (s.Epilogue == nil) != strings.Contains(name, "none") {
			t.Errorf("%s does not fit:\n%v", name, plan)
			return
		}
		for _, k := range code.Products {
			compilesInRegisters(t, k, 90)
		}
	})
}

func TestGatheringKernelsCompile(t *testing.T) {
	needNVRTC(t)
	target := codegen.Target{Multiprocessors: 132, SharedMemory: 227 << 10}
	for rank := 1; rank <= 3; rank++ {
		each := func(n int) []int { return slices.Repeat([]int{n}, rank) }
		taps := codegen.Taps{
			Out: each(23), First: each(-1), Size: each(3), Stride: each(2), Dilation: each(1), Flipped: rank == 2,
		}
		p := codegen.Tiled{
			Finish: codegen.Finish{
				Rows: 50 * ir.Shape(taps.Out).Size(), Columns: 200, Stored: true,
				Result: &loop.Buffer{DType: ir.BF16, Storage: &loop.Storage{}},
			},
			Inner: []int{72}, Element: ir.BF16, AAlongK: true, BAlongK: !taps.Flipped, Taps: taps,
		}
		code, ok := p.Generate(p.Tiles(target)[0], target)
		if !ok {
			t.Fatalf("%+v has no kernel", p)
		}
		compilesInRegisters(t, code.Products[0], 90)
	}
	compilesInRegisters(t, codegen.Transposition{Rows: 1001, Columns: 70, From: 72, To: 1004}.Generate(), 90)
}

func compilesInRegisters(t *testing.T, k codegen.Kernel, sm int) {
	t.Helper()
	source := k.For(sm)
	if !nvrtcBefore(t, 13, 0) { // an older one may make slower code
		source.Options = append(source.Options, "-Xptxas=--warn-on-local-memory-usage", "-Xptxas=-Werror")
	}
	if _, err := nvrtc.Compile(source); err != nil {
		_, own, _ := strings.Cut(k.Source, "struct P {")
		t.Errorf("%v\n%s", err, own)
	}
}

func TestDecodingKernelsCompile(t *testing.T) {
	needNVRTC(t)
	along := []int{1 << 20, 1 << 17, 128}
	onEachGPU(t, 80, func(t *testing.T, sm int) {
		for _, d := range []codegen.Attention{
			{Batch: 1, Heads: 32, Queries: 1, Width: 64, Element: ir.BF16, Place: ir.I32, Bias: []int{0, 0, 0}},
			{
				Batch: 64, Heads: 32, Queries: 1, Width: 128, Element: ir.F16, Place: ir.I64, Bias: along,
				Capacity: 1 << 16,
			},
			{Batch: 4, Heads: 64, Queries: 2, Width: 64, Element: ir.BF16, Place: ir.I32},
			{Batch: 32, Heads: 8, Queries: 100, Width: 32, Element: ir.BF16, Place: ir.I32, Bias: []int{2048, 0, 0}},
		} {
			d.Groups, d.Keys, d.Scale, d.Q, d.K, d.V = 8, 2048, 0.125, along, along, along
			target := codegen.Target{Multiprocessors: 132, Cluster: map[int]int{90: 8}[sm]}
			compilesInRegisters(t, d.Generate(target), sm)
		}
	})
	for _, size := range [][2]int{{1, 2048}, {1, 8192}, {4, 928}} {
		x := codegen.FewRows{Rows: size[0], Inner: size[1], Element: ir.BF16, Early: true}
		k, _ := codegen.Vector{FewRows: x, Widths: []int{2048, 500}}.Generate()
		compilesInRegisters(t, k, 90)
		weight := ir.Quantized{Rows: 500, Columns: x.Inner, Bits: 8 - x.Inner/8192*4, Group: 32}
		weight.WideScales = x.Rows > 1
		k, _ = codegen.Quantized{FewRows: x, Weights: []ir.Quantized{weight, weight}}.Generate(
			codegen.Target{Multiprocessors: 8})
		compilesInRegisters(t, k, 75)
	}
}

func TestIntegerKernelsCompile(t *testing.T) {
	needNVRTC(t)
	onEachGPU(t, 75, func(t *testing.T, sm int) {
		compilesInRegisters(t, codegen.IntegerProduct{Batch: 2, Rows: 100, Columns: 70, Inner: 301}.Generate(), sm)
	})
}
