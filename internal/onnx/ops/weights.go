package ops

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
)

// computed matches the names that PyTorch gives to what it works out while exporting.
var computed = regexp.MustCompile(`^val_\d+$`)

const leastFloat16 = -65504

// isWeight reports whether an initializer may have been learnt. Exporters store their constants as initializers too.
func (p *Plan) isWeight(t *wire.Tensor) bool {
	size := t.Shape.Size()
	if !t.DType.IsFloat() || len(t.Shape) == 0 || size == 0 || p.Deciding[t.Name] ||
		size == 1 && computed.MatchString(t.Name) {
		return false
	}
	const glance = 1 << 10
	for i := range min(size, glance) {
		if t.DType.Get(t.Data, i).F <= leastFloat16 { // which stands for -Inf
			return false
		}
	}
	return true
}

// isCodes reports whether an initializer is large, and of a type that weights are quantized to.
func (p *Plan) isCodes(t *wire.Tensor) bool {
	return t.DType.IsInt() && t.DType.Size() <= 2 && t.Shape.Size() > eagerLimit && !p.Deciding[t.Name]
}

func isQuantized(n *wire.Node) bool {
	return quantizeOps[n.Op].trace != nil || integerOps[n.Op].trace != nil || qlinearOps[n.Op].trace != nil ||
		blockwiseOps[n.Op].trace != nil || n.Op == "com.microsoft.DynamicQuantizeLSTM"
}

// filterInputs and matrixInputs give the weight of each op that reads one fastest in another order than the file's.
var (
	filterInputs = map[string]int{
		"Conv": 1, "ConvTranspose": 1, "com.microsoft.FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3,
	}
	matrixInputs = map[string]int{
		"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3, "com.microsoft.MatMulIntegerToFloat": 1,
		"com.microsoft.DynamicQuantizeMatMul": 1, "com.microsoft.QAttention": 1,
	}
)

// uses says how a graph's nodes use its values, by their names.
type uses struct {
	fixed, filter, matrix map[string]bool
	quantized             bool           // whether any op is
	inner                 []*wire.Tensor // the initializers of the graphs inside it
}

func usesOf(g *wire.Graph) uses {
	u := uses{fixed: map[string]bool{}, filter: map[string]bool{}, matrix: map[string]bool{}}
	original := map[string]string{}
	resolve := func(name string) string { return cmp.Or(original[name], name) }
	Walk(g, func(n *wire.Node) {
		switch {
		case n.Op == "BatchNormalization":
			u.fixed[resolve(n.Inputs[3])], u.fixed[resolve(n.Inputs[4])] = true, true
		case filterInputs[n.Op] > 0:
			u.filter[resolve(n.Inputs[filterInputs[n.Op]])] = true
		case matrixInputs[n.Op] > 0:
			u.matrix[resolve(n.Inputs[matrixInputs[n.Op]])] = true
		case n.Op == "Identity" || strings.HasSuffix(n.Op, "DequantizeLinear"):
			original[n.Outputs[0]] = resolve(n.Inputs[0])
		}
		for i := 0; isQuantized(n) && i < len(n.Inputs); i++ {
			u.quantized, u.fixed[resolve(n.Inputs[i])] = true, true
		}
		for _, inner := range subgraphs(n) {
			u.inner = append(u.inner, inner.Initializers...)
		}
	})
	return u
}

// Weights makes a variable of each initializer that may have been learnt. Call it once, before tracing.
// Running statistics and the inputs of quantized ops are buffers, and the rest parameters.
func (p *Plan) Weights() map[string]*kiln.Var {
	u, vars, repeats := usesOf(p.Graph), map[string]*kiln.Var{}, map[string]int{}
	add := func(given string, t *wire.Tensor, fixed bool) string {
		name, describe := given, kiln.NewParam
		for vars[name] != nil { // two branches may use one name
			repeats[given]++
			name = given + "'" + strconv.Itoa(repeats[given])
		}
		if fixed {
			describe = kiln.NewBuffer
		}
		vars[name] = describe(kiln.DType(t.DType), kiln.Values(arrays.New(t.Type, t.Data)), t.Shape...)
		return name
	}
	p.packWeights(func(name string, t *wire.Tensor) string { return add(name, t, true) })
	for _, t := range slices.Concat(p.Graph.Initializers, u.inner) {
		codes := u.quantized && p.isCodes(t)
		if p.dropped[t] || !codes && !p.isWeight(t) {
			continue
		}
		if codes && u.matrix[t.Name] && len(t.Shape) == 2 && t.DType.Size() == 1 {
			p.weights[t], p.transposed[t] = add(t.Name+".T", transpose(t), true), true
		} else {
			p.weights[t] = add(t.Name, t, codes || u.fixed[t.Name])
		}
		t.Data = nil
		if u.filter[t.Name] && len(t.Shape) > 2 {
			bridge.ChannelsLast(vars[p.weights[t]])
		}
	}
	return vars
}

// transpose returns the transpose of a matrix of bytes.
func transpose(t *wire.Tensor) *wire.Tensor {
	const band = 64
	rows, columns, data := t.Shape[0], t.Shape[1], raw.Make(len(t.Data))
	for first := 0; first < rows; first += band {
		for column := range columns {
			for row := first; row < min(first+band, rows); row++ {
				data[column*rows+row] = t.Data[row*columns+column]
			}
		}
	}
	return &wire.Tensor{Type: ir.Type{DType: t.DType, Shape: ir.Shape{columns, rows}}, Data: data}
}
