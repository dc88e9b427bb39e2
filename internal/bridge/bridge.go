// Package bridge lets kiln's own packages reach the IR node behind a public tensor, which users cannot.
// The root package sets these functions when it is initialised.
package bridge

import (
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// RankSpread is what each rank adds to the random key of the one before: any large odd number.
const RankSpread = 0x2545f4914f6cdd1d

var (
	// Node returns the node of a kiln.Tensor, or stops the trace if that is the zero Tensor.
	Node func(tensor any) *ir.Node
	// Tensor returns the kiln.Tensor of a node.
	Tensor func(n *ir.Node) any
	// CheckIndex makes a run fail if a kiln.Tensor has an index outside an axis of the given length.
	CheckIndex func(index any, length int)
	// Checks returns, for each check on data that a *kiln.Graph has so far, where it fails.
	Checks func(g any) (failed []*ir.Node)
	// Array returns a *kiln.Array that shares aligned data.
	Array func(t ir.Type, data []byte) any
	// ArrayData waits for the elements of a *kiln.Array, and does not copy them if they are on the host.
	ArrayData func(a any) ([]byte, error)
	// Draw returns a fresh key, and the counter, for random numbers in a *kiln.Graph.
	Draw func(g any) (key, step *ir.Node)
	// ChannelsLast has a new *kiln.Var stored with axis 1 innermost.
	ChannelsLast func(v any)
	// StoreLike has a new *kiln.Var stored as another is.
	StoreLike func(v, other any)
	// AllReduce returns the sums over the workers of a []kiln.Tensor that is not empty, as one collective.
	// Collectives run in the order in which they were traced. None is dropped, even if nothing uses it.
	AllReduce func(peers backend.Peers, tensors any) any
	// Engine returns the insides of a *kiln.Engine.
	Engine func(eng any) *engine.Engine
	// Var returns the insides of a *kiln.Var.
	Var func(v any) engine.Var
	// SetRank gives a *kiln.Engine random numbers that no other rank with the same seed and state has.
	SetRank func(eng any, rank int) error
	// Optional has a new *kiln.Var load as zeros from a file that lacks it, since kiln wrote files before it had one.
	Optional func(v any)
	// ReduceGrads returns the kiln.Mode under which kiln.Grad passes the gradients of variables, in their order,
	// through a func([]kiln.Tensor) []kiln.Tensor.
	ReduceGrads func(reduce any) any
	// ImageShape returns the data.Option that fits every image to an imagefile.Shape. Package data sets it.
	ImageShape func(shape any) any
	// Zeroing returns a random kiln.Init that leaves a range of elements at zero.
	Zeroing func(init any, from, to int) any
)
