package compiler

import "github.com/kiln/kiln/internal/compiler/ir"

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
