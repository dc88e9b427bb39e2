package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Target is what the compiler must know of a back end.
type Target struct {
	// Claim says whether the back end has an implementation of a product or a composite, and how that wants its
	// operands laid out. It must claim every product.
	Claim func(n *ir.Node) (Claim, bool)
	// Accept, if set, says of each fusion whether the back end can run it, and would gain.
	Accept func(fusions []Fusion) ([]bool, error)
	// Prepare, if set, gets the steps once their code is final, and sets the Scratch of those that need it.
	Prepare func(steps []*Step) error

	// BF16 and F16 are set if it multiplies such matrices itself. Otherwise it gets float32 ones, rounded.
	BF16, F16 bool
	// HalfRight is set if its float32 product takes a right operand in a 16-bit type, and widens that itself.
	HalfRight bool
	// Bias is set if its matrix product can add a row to each of its result's.
	Bias bool
	// Terms is the most 16-bit products that it can add together as it makes them.
	Terms int
	// Parts, if above 0, is how many partial sums of each column suit a kernel that goes through rows.
	Parts int
	// InRegisters is set if what a call passes to its epilogue, or gets from its prologue, needs no memory.
	InRegisters bool
	// VectorBytes, if above 0, is the size that pixels must reach, and rows be a multiple of, for fast library calls.
	VectorBytes int
	// Lanes is the number of steps that it can run side by side.
	Lanes int
	// Bundles is set if it can launch several small kernels as one.
	Bundles bool
	// FlopsPerByte is about how much arithmetic takes as long as moving a byte.
	FlopsPerByte float64

	saving *backend.Saving
}

// Claim describes a back end's kernel for a composite.
type Claim struct {
	// In and Out give the order of each operand's axes in memory, outermost first. A missing one is row-major.
	In, Out [][]int
	// Accepts, if set, may let an input through that is laid out otherwise.
	Accepts func(input int, strides []int, offset int) bool
	// Narrow lists the inputs that the bf16 precision casts, and NarrowOut the results that then come in bfloat16.
	Narrow, NarrowOut []int
	// Widens lists the float32 inputs that it would rather get in the 16-bit type that they were cast from.
	Widens []int
	// Flops is the arithmetic in it, if that outweighs its use of memory.
	Flops float64
	// LowOccupancy is set if it leaves most of the processor idle, however long it takes.
	LowOccupancy bool
}

// claim returns the kernel for a composite. An empty operand is left to the expansion.
func (t *Target) claim(n *ir.Node) (Claim, bool) {
	if _, native := n.Attr.(ir.Native); !native {
		for _, typ := range append(ir.Types(n.In), n.Results...) {
			if typ.Shape.Size() == 0 {
				return Claim{}, false
			}
		}
	}
	return t.Claim(n)
}

// ProductClaim is the claim of a matrix product.
func ProductClaim(n *ir.Node) (Claim, bool) {
	if n.Op != ir.OpMatMul {
		return Claim{}, false
	}
	inner := 0
	for term := range slices.Chunk(ir.ProductOf(n.Attr.(ir.MatMul), n.In).Matrices(), 2) {
		inner += term[0].Dim(-1)
	}
	return Claim{Flops: 2 * float64(n.Size()) * float64(inner)}, true
}

// ConvClaim is the claim of a kernel that wants all three of a convolution's tensors channels-last.
func ConvClaim(n *ir.Node) Claim {
	order := ir.ChannelsLast(n.In[0].Rank())
	_, w, y := ir.ConvParts(n.Attr.(ir.Conv), ir.Types(n.In), n.Results[0])
	return Claim{
		In: [][]int{order, order}, Out: [][]int{order}, Narrow: []int{0, 1}, NarrowOut: []int{0},
		Flops: 2 * float64(y.Shape.Size()) * float64(w.Shape[1:].Size()),
	}
}

// Slice is a range of bytes in one of a step's operands, counting its inputs and then its outputs.
type Slice struct{ Operand, Offset, Bytes int }

// ScanSlices says where each input, and then each output, of a loop's body lies at one step of the loop.
// Before the first step, each first state must be copied to where that step reads it.
func ScanSlices(s *Step, step int) []Slice {
	scan := s.Call.Attr.(*ir.Scan)
	position, from, to := scan.Slices(step)
	var slices []Slice
	add := func(operand, index int, t ir.Type) {
		slices = append(slices, Slice{operand, index * t.Bytes(), t.Bytes()})
	}
	for i, t := range scan.Body.Inputs {
		switch {
		case i < scan.States:
			add(len(s.In)+i, from, t)
		case i < scan.States+scan.Sequences:
			add(i, position, t)
		default:
			add(i, 0, t)
		}
	}
	for i, y := range scan.Body.Outputs {
		if i < scan.States {
			add(len(s.In)+i, to, y.Type)
		} else {
			add(len(s.In)+i, position, y.Type)
		}
	}
	return slices
}

// Aligned is an Accepts for a kernel that takes a dense row-major input at any offset that suits vector accesses.
func Aligned(n *ir.Node) func(input int, strides []int, offset int) bool {
	return func(input int, strides []int, offset int) bool {
		x := n.In[input]
		return layout{strides: strides, exact: true}.is(x.Shape, nil) && offset*x.DType.Size()%ir.ScanAlignment == 0
	}
}
