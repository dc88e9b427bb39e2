package onnx_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/onnx"
)

func TestScatterReductions(t *testing.T) {
	all, r := examples{}, rand.New(rand.NewPCG(1, 2))
	for reduction, f := range map[string]func(a, b float32) float32{
		"max": func(a, b float32) float32 { return max(a, b) }, "min": func(a, b float32) float32 { return min(a, b) },
		"mul": func(a, b float32) float32 { return a * b },
	} {
		const rows, count = 9, 37
		x, want, updates, at := make([]float32, rows), make([]float32, rows), make([]float32, count), make([]int, count)
		for i := range x {
			x[i] = float32(r.NormFloat64())
		}
		copy(want, x)
		for i := range at {
			at[i], updates[i] = r.IntN(rows-1), float32(r.NormFloat64())
			want[at[i]] = f(want[at[i]], updates[i])
		}
		all["ScatterElements by "+reduction] = is(f32(want...),
			named{"x": f32(x...), "at": i64(at...), "u": f32(updates...)},
			op("y = ScatterElements x at u", text("reduction", reduction)))
		all["ScatterND by "+reduction] = is(of(want, rows, 1),
			named{"x": of(x, rows, 1), "at": of(at, count, 1), "u": of(updates, count, 1)},
			op("y = ScatterND x at u", text("reduction", reduction)))
	}
	all.confirm(t)
}

func TestGradientOfScatterMax(t *testing.T) {
	model := load(t, graph(ints("size", 2), op("base = ConstantOfShape size"), ints("at", 1, 0, 1),
		op("y = ScatterElements base at x", text("reduction", "max"))))
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		got := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return kiln.Grad(model.Forward(in[0]).Square().Sum(), in[0])
		}, []*kiln.Array{f32(4, -1, 3)})
		same(t, got[0], f32(8, 0, 0))
	})
}

func bitExamples[T int32 | int](all examples, name string, unsigned wire.Element, shiftRight func(x, n T) T, a ...T) {
	var x, y, counts []T
	for i, p := range a {
		for j, q := range a {
			width := 8 * len(raw.Bytes(a[:1]))
			x, y, counts = append(x, p), append(y, q), append(counts, T([]int{0, 1, 7, width - 2, width - 1}[(i+j)%5]))
		}
	}
	add := func(op string, with []T, f func(x, y T) T, nodes ...*wire.Node) {
		want := make([]T, len(x))
		for i := range x {
			want[i] = f(x[i], with[i])
		}
		all[op+" of "+name] = is(kiln.NewArray(want), named{"a": kiln.NewArray(x), "b": kiln.NewArray(with)}, nodes...)
	}
	add("and", y, func(x, y T) T { return x & y }, op("y = BitwiseAnd a b"))
	add("or", y, func(x, y T) T { return x | y }, op("y = BitwiseOr a b"))
	add("xor", y, func(x, y T) T { return x ^ y }, op("y = BitwiseXor a b"))
	add("not", y, func(x, _ T) T { return ^x }, op("y = BitwiseNot a"))
	to := integer("to", int(unsigned))
	back := op("y = Cast s", integer("to", int(wire.ElementOf(unsigned.Signed()))))
	for direction, f := range map[string]func(x, n T) T{"LEFT": func(x, n T) T { return x << n }, "RIGHT": shiftRight} {
		add(direction, counts, f, op("u = Cast a", to), op("n = Cast b", to),
			op("s = BitShift u n", text("direction", direction)), back)
	}
}

const (
	uint32Element wire.Element = 12
	uint64Element wire.Element = 13
)

func TestBits(t *testing.T) {
	all := examples{}
	bitExamples(all, "int32", uint32Element, func(x, n int32) int32 { return int32(uint32(x) >> n) },
		0, 1, -1, 0x5a5a5a5a, -12345, math.MaxInt32, math.MinInt32)
	bitExamples(all, "int64", uint64Element, func(x, n int) int { return int(uint64(x) >> n) },
		0, 1, -1, 0x5a5a5a5a5a5a5a5b, -12345, math.MaxInt64, math.MinInt64)
	ones := &wire.Tensor{Element: uint64Element, Type: ir.Type{Shape: ir.Shape{1}}, Data: raw.Bytes([]int{-1})}
	all["an unsigned constant"] = is(i64(15), named{"b": i64(60)},
		op("u = Constant", &wire.Attr{Name: "value", Kind: wire.KindTensor, Tensor: ones}),
		op("n = Cast b", integer("to", int(uint64Element))), op("s = BitShift u n", text("direction", "RIGHT")),
		op("y = Cast s", integer("to", 7)))
	all.confirm(t)
}

func TestUnsignedArithmeticIsRefused(t *testing.T) {
	unsigned, signed := op("u = Cast a", integer("to", int(uint32Element))), op("y = Cast s", integer("to", 6))
	for _, e := range []example{
		is(i64(), named{"a": i64(1)}, unsigned, op("s = Div u u"), signed),
		is(i64(), named{"a": i64(1)}, unsigned, op("y = Cast u", integer("to", 7))),
		is(i64(), named{"a": f32(1)}, unsigned, op("s = BitwiseNot u"), signed),
	} {
		_, err := onnx.Read(bytes.NewReader(e.file(18)))
		wantError(t, err, "does not support", "uint32")
	}
}

func TestPaddingOfACacheStaysHidden(t *testing.T) {
	examples{"Attention": is(of([]float32{3}, 1, 1, 1, 1),
		named{"q": of([]float32{1}, 1, 1, 1, 1), "k": of([]float32{3, nan}, 1, 1, 2, 1), "n": i64(1)},
		op("y = Attention q k k - - - n")),
	}.run(t)
}

// TestFusedOps takes ONNX Runtime's results for random inputs as the definition of its own ops.
func TestFusedOps(t *testing.T) {
	in, seed := named{}, 0
	for name, shape := range map[string][]int{
		"x": {2, 3, 4}, "skip": {2, 3, 4}, "a": {4}, "b": {4}, "c": {4}, "m": {4, 4}, "w": {4, 12}, "bias": {12},
		"image": {1, 2, 3, 3}, "filter": {2, 2, 1, 1}, "past": {2, 2, 2, 1, 2}, "heads": {2, 2, 3, 2},
		"relative": {1, 2, 3, 3}, "turned": {3, 2, 4},
	} {
		for _, letter := range name {
			seed = 31*seed + int(letter)
		}
		in[name], seed = enginetest.Random(seed, shape...), 0
	}
	in["mask"], in["ids"] = of([]int32{1, 1, 0, 1, 0, 0}, 2, 3), of([]int32{3, 0, 2, 1, 1, 0}, 2, 3)
	in["ends"], in["bounds"] = of([]int32{2, 3}, 2), of([]int32{2, 3, 0, 1}, 4)
	in["square"] = of([]int32{1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1, 1, 0, 1}, 2, 3, 3)
	heads, causal, alpha := integer("num_heads", 2), integer("unidirectional", 1), float("alpha", 0.3)
	params := &wire.Attr{Name: "activation_params", Kind: wire.KindFloats, Floats: []float64{-0.2, 0.4}}
	all := examples{}
	for name, n := range map[string]*wire.Node{
		"Gelu": op("y = Gelu x"), "BiasGelu": op("y = BiasGelu x a"), "FastGelu": op("y = FastGelu x a"),
		"QuickGelu":           op("y = QuickGelu x"),
		"FusedMatMul":         op("y = FusedMatMul x skip", alpha, integer("transB", 1)),
		"FusedMatMul batches": op("y = FusedMatMul turned x", integer("transA", 1), integer("transBatchA", 1)),
		"FusedGemm": op("y = FusedGemm m m a", alpha, text("activation", "LeakyRelu"),
			float("activation_alpha", 0.1)),
		"FusedGemm by Elu": op("y = FusedGemm m m", text("activation", "Elu"), float("activation_alpha", 0.7)),
		"FusedGemm by Selu": op("y = FusedGemm m m", text("activation", "Selu"), float("activation_alpha", 0.7),
			float("activation_gamma", 2)),
		"FusedGemm by Softplus": op("y = FusedGemm m m", text("activation", "Softplus")),
		"FusedGemm by Softsign": op("y = FusedGemm m m", text("activation", "Softsign")),
		"FusedGemm by ThresholdedRelu": op("y = FusedGemm m m", text("activation", "ThresholdedRelu"),
			float("activation_alpha", 0.2)),
		"FusedConv":          op("y = FusedConv image filter - image", text("activation", "Relu")),
		"FusedConv clipped":  op("y = FusedConv image filter", text("activation", "Clip"), params),
		"skip":               op("y = SkipLayerNormalization x skip a b c", float("epsilon", 0.1)),
		"skip's sum":         op("z - - y = SkipLayerNormalization x skip a b c", float("epsilon", 0.1)),
		"simplified skip":    op("y = SkipSimplifiedLayerNormalization x skip a c", float("epsilon", 0.1)),
		"embedding":          op("y n = EmbedLayerNormalization ids mask m m m a b mask"),
		"embedding's counts": op("z y = EmbedLayerNormalization ids mask m m m a b mask"),

		"Attention":                   op("y = Attention x w bias mask - relative", heads),
		"Attention to ends":           op("y = Attention x w bias ends", heads, float("scale", 0.2)),
		"Attention within bounds":     op("y = Attention x w bias bounds", heads),
		"Attention by a square":       op("y = Attention x w bias square", heads),
		"Attention to the past":       op("y present = Attention x w bias - past", heads, causal),
		"Attention's present":         op("z y = Attention x w bias - past", heads, causal),
		"MultiHeadAttention":          op("y = MultiHeadAttention x skip x bias mask relative", heads),
		"MultiHeadAttention to heads": op("y = MultiHeadAttention x heads heads", heads),
		"MultiHeadAttention's past":   op("y k v = MultiHeadAttention x skip x - - - heads heads", heads, causal),
	} {
		n.Op = "com.microsoft." + n.Op
		all[name] = is(nil, in, n)
	}
	all["simplified norm"] = is(nil, in, op("y = SimplifiedLayerNormalization x a"))
	for name, got := range all.onRuntime(t) {
		all[name] = is(got, in, all[name].nodes...)
	}
	all.run(t)
}

func TestRegionsOfAnySize(t *testing.T) {
	in := named{
		"x": enginetest.Random(1, 2, 3, 9, 8), "images": i64(1, 0, 1, 0),
		"rois": of([]float32{0, 0, 7, 8, 1.5, 2, 3, 2.5, -4, -3, 12, 5, 2, 2, 2, 2}, 4, 4),
	}
	all := examples{}
	for _, mode := range []string{"half_pixel", "output_half_pixel"} {
		all[mode] = is(nil, in, op("y = RoiAlign x rois images", integer("output_height", 2),
			integer("output_width", 3), text("coordinate_transformation_mode", mode)))
	}
	for name, got := range all.onRuntime(t) {
		all[name] = is(got, in, all[name].nodes...)
	}
	all.run(t)
}
