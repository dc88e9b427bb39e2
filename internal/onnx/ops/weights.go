package ops

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/wire"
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

// Weights makes a variable of each initializer that may have been learnt. Call it once, before tracing.
// Running statistics are buffers, and the rest parameters.
func (p *Plan) Weights() map[string]*kiln.Var {
	tensors := slices.Clone(p.Graph.Initializers)
	statistic, filter, original := map[string]bool{}, map[string]bool{}, map[string]string{}
	resolve := func(name string) string {
		if first, ok := original[name]; ok {
			return first
		}
		return name
	}
	Walk(p.Graph, func(n *wire.Node) {
		switch n.Op {
		case "Identity":
			original[n.Outputs[0]] = resolve(n.Inputs[0])
		case "BatchNormalization":
			statistic[resolve(n.Inputs[3])], statistic[resolve(n.Inputs[4])] = true, true
		case "Conv", "ConvTranspose", "com.microsoft.FusedConv":
			filter[resolve(n.Inputs[1])] = true
		}
		for _, inner := range subgraphs(n) {
			tensors = append(tensors, inner.Initializers...)
		}
	})
	vars, repeats := map[string]*kiln.Var{}, map[string]int{}
	for _, t := range tensors {
		if !p.isWeight(t) {
			continue
		}
		name, describe := t.Name, kiln.NewParam
		for vars[name] != nil { // two branches may use one name
			repeats[t.Name]++
			name = t.Name + "'" + strconv.Itoa(repeats[t.Name])
		}
		if statistic[t.Name] {
			describe = kiln.NewBuffer
		}
		vars[name] = describe(kiln.DType(t.DType), kiln.Values(arrays.New(t.Type, t.Data)), t.Shape...)
		p.weights[t], t.Data = name, nil
		if filter[t.Name] && len(t.Shape) > 2 {
			bridge.ChannelsLast(vars[name])
		}
	}
	return vars
}
