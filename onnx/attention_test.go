package onnx_test

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func number(name string, x float64) *wire.Node {
	return op(name+" = Constant", &wire.Attr{Name: "value_float", Kind: wire.KindFloat, Floats: []float64{x}})
}

func list(name string, values ...int) *wire.Attr {
	return &wire.Attr{Name: name, Kind: wire.KindInts, Ints: values}
}

// TestSpeltOutAttention runs each form twice: as it is, and with its weights hidden from the pattern by a Max.
func TestSpeltOutAttention(t *testing.T) {
	head := []*wire.Node{
		number("half", 0.5), number("zero", 0), number("one", 1), number("low", math.Inf(-1)), number("mild", -1),
		op("flat = Constant", list("value_ints", 6, 4, 4)), op("whole = Constant", list("value_ints", 2, 3, 4, 4)),
		op("plane = Constant", list("value_ints", 4, 4)), op("ones = Expand one plane"),
		op("k = Sin x"), op("v = Cos x"), op("row = ReduceMin x", list("axes", 2)), op("hide = Less row mild"),
		op("hidden = Less k zero"),
		op("keys = Transpose k", list("perm", 0, 1, 3, 2)), op("s = MatMul x keys"),
	}
	triangle := func(upper int) []*wire.Node {
		return []*wire.Node{
			op("tri = Trilu ones", integer("upper", upper)), op("off = Equal tri zero"),
			op("bias = Where off low zero"),
			op("b = Add s bias"), op("p = Softmax b"),
		}
	}
	for name, c := range map[string]struct {
		want  string // in the composite's description
		nodes []*wire.Node
	}{
		"scaled before, NaNs zeroed": {"Scale:0.25", []*wire.Node{
			op("k3 = Reshape k flat"), op("t3 = Transpose k3", list("perm", 0, 2, 1)), op("t = Reshape t3 whole"),
			op("a = Mul x half"), op("b = Mul t half"), op("c = MatMul a b"), op("bias = Where hidden low zero"),
			op("d = Add c bias"),
			op("e = Softmax d"), op("nan = IsNaN e"), op("p = Where nan zero e"),
		}},
		"filled, biased and scaled": {"Scale:2",
			[]*wire.Node{op("a = Add k s"), op("b = Div a half"), op("c = Where hide low b"), op("p = Softmax c")}},
		"three axes": {"Biased:true", []*wire.Node{
			op("q3 = Reshape x flat"), op("t3 = Reshape keys flat"), op("a = MatMul q3 t3"), op("b = Reshape a whole"),
			op("c = Add b k"), op("p = Softmax c"),
		}},
		"causal":     {"Causal:true Biased:false", triangle(0)},
		"looking on": {"Causal:false Biased:true", triangle(1)},
		"a fill for each query": {"", []*wire.Node{
			op("most = Greater k half"), op("a = Where most low s"), op("p = Softmax a"),
		}},
		"a mild fill":  {"", []*wire.Node{op("a = Where hidden mild s"), op("p = Softmax a")}},
		"another axis": {"", []*wire.Node{op("p = Softmax s", integer("axis", 2))}},
	} {
		t.Run(name, func(t *testing.T) {
			eng, in := enginetest.Open(t, "cpu"), []*kiln.Array{enginetest.Random(1, 2, 3, 4, 4)}
			var dump strings.Builder
			model := func(tail ...*wire.Node) kiln.Step {
				return load(t, graph(slices.Concat(head, c.nodes, tail)...)).Apply
			}
			got := enginetest.Run(t, eng, model(op("y = MatMul p v")), in, kiln.Dump(&dump))
			want := enginetest.Run(t, eng, model(op("w = Max p zero"), op("y = MatMul w v")), in)
			enginetest.Near(t, "y", got[0], want[0], enginetest.TolF32)
			found := regexp.MustCompile(`= Attention.*`).FindString(dump.String())
			if !strings.Contains(found, c.want) || (found == "") != (c.want == "") {
				t.Errorf("the compiler was given %q, want %q", found, c.want)
			}
		})
	}
}
