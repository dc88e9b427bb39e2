// Package bridge lets kiln's own packages reach the IR node behind a public tensor, which users cannot.
// The root package sets these functions when it is initialised.
package bridge

import "github.com/kiln/kiln/internal/ir"

var (
	// Node returns the node of a kiln.Tensor, or stops the trace if that is the zero Tensor.
	Node func(tensor any) *ir.Node
	// Tensor returns the kiln.Tensor of a node.
	Tensor func(n *ir.Node) any
	// Zeroing returns a random kiln.Init that leaves a range of elements at zero.
	Zeroing func(init any, from, to int) any
)
