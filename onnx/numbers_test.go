package onnx_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/onnx"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

func f32(values ...float32) *kiln.Array { return kiln.NewArray(values) }
func i64(values ...int) *kiln.Array     { return kiln.NewArray(values) }
func f16(a *kiln.Array) *kiln.Array     { return a.Cast(kiln.Float16) }

// of gives values a shape.
func of[T kiln.Element](values []T, shape ...int) *kiln.Array { return kiln.NewArray(values, shape...) }

func TestMaskedValuesStayHidden(t *testing.T) {
	attend := func(want, q, k []float32, seen *kiln.Array, fill float32, steps ...*wire.Node) example {
		in := named{"q": of(q, 1, 1, 2, 1), "k": of(k, 1, 1, 1, 2), "v": of([]float32{3, 5}, 1, 1, 2, 1), "seen": seen}
		nodes := []*wire.Node{number("low", float64(fill)), number("zero", 0), op("s = MatMul q k")}
		if steps == nil {
			steps = []*wire.Node{op("a = Where seen s low"), op("p = Softmax a")}
		}
		return is(of(want, 1, 1, 2, 1), in, append(append(nodes, steps...), op("y = MatMul p v"))...)
	}
	first, ones, threes := of([]bool{true, false}, 1, 2), []float32{1, 1}, []float32{3, 3}
	examples{
		"a NaN key":           attend(threes, ones, []float32{1, nan}, first, -inf),
		"an infinite key":     attend(threes, ones, []float32{1, inf}, first, -math.MaxFloat32),
		"an infinite product": attend(threes, []float32{1e30, 1}, []float32{1, 1e30}, first, -inf),
		"a NaN query": attend([]float32{4, 4}, []float32{nan, 0}, ones, of([]bool{false, true}, 2, 1),
			-math.MaxFloat32),
		"a mask for each query": attend([]float32{3, nan}, ones, []float32{1, nan},
			of([]bool{true, false, true, true}, 2, 2), -inf),
		"a causal mask": attend([]float32{3, nan}, ones, []float32{1, nan}, of([]bool{true}, 1), -inf,
			op("plane = Constant", list("value_ints", 2, 2)), op("yes = Equal zero zero"), op("all = Expand yes plane"),
			op("past = Trilu all", integer("upper", 0)), op("a = Where past s low"), op("p = Softmax a")),
		"a NaN bias": attend(threes, ones, []float32{1, nan}, first, -inf,
			op("b = Add s k"), op("hide = Not seen"), op("a = Where hide low b"), op("p = Softmax a")),
		"zeroed weights": attend([]float32{0, 4}, []float32{nan, 0}, ones, first, 0,
			op("a = Softmax s"), op("bad = IsNaN a"), op("p = Where bad zero a")),
		"outside a grid": is(of([]float32{0}, 1, 1, 1, 1),
			named{"x": of([]float32{nan, inf}, 1, 1, 1, 2), "grid": of([]float32{5, 0}, 1, 1, 1, 2)},
			op("y = GridSample x grid")),
		"an ignored label": is(kiln.Scalar[float32](2),
			named{"x": of([]float32{nan, nan, -1, -2}, 2, 2), "label": i64(7, 1), "w": f32(inf, 3)},
			op("y = NegativeLogLikelihoodLoss x label w", integer("ignore_index", 7))),
		"outside a filter": is(of([]float32{1, nan}, 1, 1, 1, 2),
			named{"x": of([]float32{1, 1, nan}, 1, 1, 1, 3), "size": i64(1, 1, 1, 2)},
			op("y = Resize x - - size", integer("antialias", 1), text("mode", "linear"))),
		"beyond a triangle": is(of([]float32{1, 0, 2, 3}, 2, 2), named{"x": of([]float32{1, nan, 2, 3}, 2, 2)},
			op("y = Trilu x", integer("upper", 0))),
		"Gemm with a beta of 0": is(of([]float32{4}, 1, 1), named{"x": of([]float32{2}, 1, 1), "c": f32(nan)},
			op("y = Gemm x x c", float("beta", 0))),
	}.confirm(t)
}

func TestNothingOverflowsEarly(t *testing.T) {
	const half89 = 2.2448064e38
	unary := func(name string, x, want *kiln.Array) example { return is(want, named{"x": x}, op("y = "+name+" x")) }
	large := f16(f32(60000))
	examples{
		"Sinh":  unary("Sinh", f32(89, -89, 90, -inf), f32(half89, -half89, inf, -inf)),
		"Cosh":  unary("Cosh", f32(89, -89, 90, -inf), f32(half89, half89, inf, inf)),
		"Acosh": unary("Acosh", f32(3e38, inf), f32(89.28999, inf)),
		"Asinh": unary("Asinh", f32(3e38, -inf), f32(89.28999, -inf)),
		"Atan":  unary("Atan", f32(3e38, -inf), f32(math.Pi/2, -math.Pi/2)),

		"Softplus":        unary("Softplus", f32(3e38, -3e38), f32(3e38, 0)),
		"ReduceLogSumExp": unary("ReduceLogSumExp", f32(3e38, 3e38), f32(3e38)),
		"Mean in float16": is(large, named{"x": large}, op("y = Mean x x x")),
		"Gemm in float16": is(f16(of([]float32{1024}, 1, 1)), named{"x": f16(of([]float32{1024}, 1, 1))},
			op("y = Gemm x x", float("alpha", 1.0/1024))),
	}.confirm(t)
	examples{ // ONNX Runtime overflows in these
		"ReduceL2":        unary("ReduceL2", f32(3e30, 4e30), f32(5e30)),
		"LpNormalization": unary("LpNormalization", f32(3e-30, 4e-30), f32(0.6, 0.8)),
		"LpPool": is(of([]float32{5e30}, 1, 1, 1), named{"x": of([]float32{3e30, 4e30}, 1, 1, 2)},
			op("y = LpPool x", list("kernel_shape", 2))),
	}.run(t)
}

func TestIntegersStayExact(t *testing.T) {
	const odd = 1<<53 + 1
	count := func(want *kiln.Array, start, limit, delta int) example {
		in := named{"start": kiln.Scalar(start), "limit": kiln.Scalar(limit), "delta": kiln.Scalar(delta)}
		return is(want, in, op("y = Range start limit delta"))
	}
	pair := named{"x": i64(odd-1, odd)}
	examples{
		"Range":      count(i64(odd, odd+1, odd+2), odd, odd+3, 1),
		"Range down": count(i64(odd+4, odd+2), odd+4, odd+1, -2),
		"MatMul": is(of([]int{odd + 2}, 1, 1), named{"a": of([]int{odd, 1}, 1, 2), "b": of([]int{1, 2}, 2, 1)},
			op("y = MatMul a b")),
		"Einsum": is(kiln.Scalar(odd+2), named{"a": i64(odd, 1), "b": i64(1, 2)},
			op("y = Einsum a b", text("equation", "i,i->"))),
		"Div":    is(i64(odd), named{"a": i64(3 * odd), "b": i64(3)}, op("y = Div a b")),
		"Mod":    is(i64(1, 1), named{"a": i64(odd, -odd), "b": i64(2)}, op("y = Mod a b")),
		"ArgMax": is(i64(1), pair, op("y = ArgMax x")),
		"TopK":   is(i64(odd), pair, op("k = Constant", list("value_ints", 1)), op("y at = TopK x k")),
		"CumSum": is(i64(odd-1, 2*odd-1), pair,
			op("axis = Constant", integer("value_int", 0)), op("y = CumSum x axis")),
		"Clip": is(i64(odd, odd), pair, op("least = Constant", integer("value_int", odd)), op("y = Clip x least")),
		"Pad": is(i64(odd-1, odd, odd), pair, op("fill = Constant", integer("value_int", odd)),
			op("pads = Constant", list("value_ints", 0, 1)), op("y = Pad x pads fill")),
	}.confirm(t)
	examples{ // ONNX Runtime lacks these, or rounds them
		"a wide Range": count(i64(math.MinInt64, -1, math.MaxInt64-1), math.MinInt64, math.MaxInt64, math.MaxInt64),
		"Pow": is(i64(4052555153018976267, -1, 0, 1), named{"a": i64(3, -1, 2, 0), "b": i64(39, odd, -1, 0)},
			op("y = Pow a b")),
		"Pow of a float": is(f32(-1), named{"a": f32(-1), "b": i64(1<<24 + 1)}, op("y = Pow a b")),
		"Gemm": is(of([]int{3 * odd}, 1, 1), named{"a": of([]int{odd}, 1, 1), "b": of([]int{1}, 1, 1)},
			op("y = Gemm a b a", float("alpha", 2))),
		"Shrink":     is(i64(odd-2, odd-1), pair, op("y = Shrink x", float("bias", 1))),
		"ReduceMean": is(i64(odd), named{"x": i64(odd-1, odd+1)}, op("y = ReduceMean x")),
		"ReduceL2":   is(i64(1<<24+1), named{"x": i64(1<<24+1, 0)}, op("y = ReduceL2 x")),
	}.run(t)
}

// TestRecordedModels runs small files beside what ONNX Runtime gave for them.
func TestRecordedModels(t *testing.T) {
	for _, name := range []string{"masked-nan-key", "sinh-cosh", "opset-24", "loop-shadow", "scatter-max"} {
		t.Run(name, func(t *testing.T) {
			folder := testenv.Shared(t, "faults", "onnx", name)
			model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
			in, inErr := arrays.ReadFile(filepath.Join(folder, "in.safetensors"))
			wanted, wantErr := arrays.ReadFile(filepath.Join(folder, "want.safetensors"))
			must(t, err, inErr, wantErr)
			enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
				got, err := model.Compile(eng).Run(t.Context(), in)
				must(t, err)
				for output, want := range wanted {
					same(t, got[output], want)
				}
			})
		})
	}
}
