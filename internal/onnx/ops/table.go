// Package ops gives ONNX's ops their meaning in kiln's IR. It checks a graph against one table of ops, and traces it.
//
// A [Plan] never changes, and may be traced from many goroutines.
package ops

import (
	"maps"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// NewestOpset is the last version of the standard ops that the table describes.
const NewestOpset = 26

// op is an entry in the table.
type op struct {
	// inputs names each input, with marks after it: ? if it may be left out, * if it may be repeated, # if its value
	// is needed while tracing, ^ if only its type and shape are used, @ if it is a sequence, and ~ if it may be one.
	inputs string
	// attrs lists the attributes, as name:kind with a letter of kinds, or as name=a|b with the values that are
	// supported. A ! in front marks one that must be given.
	attrs   string
	outputs int // at most
	trace   func(c *call) []*ir.Node
}

const unlimited = 1 << 30

var table = map[string]op{}

func init() {
	for _, group := range []map[string]op{
		mathOps, activationOps, reduceOps, productOps, constantOps, shapeOps, indexOps, windowOps, resizeOps, normOps,
		lossOps, recurrentOps, attentionOps, controlOps, sequenceOps, signalOps, gridOps,
		scatterOps, bitOps, regionOps, fusedOps, hostOps, quantizeOps, integerOps, qlinearOps, blockwiseOps,
	} {
		maps.Copy(table, group)
	}
}

// one makes the entry of an op with one output.
func one(inputs, attrs string, trace func(c *call) *ir.Node) op {
	return op{inputs, attrs, 1, func(c *call) []*ir.Node { return []*ir.Node{trace(c)} }}
}

// marked reports whether an op's input has a mark.
func (o op) marked(input int, mark string) bool {
	names := strings.Fields(o.inputs)
	return len(names) > 0 && strings.Contains(names[min(input, len(names)-1)], mark)
}
