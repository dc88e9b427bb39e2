package gpu

import (
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/compile"
	"github.com/kiln/kiln/internal/ir"
)

// UserCall is a composite whose kernels a user launches, given the addresses of dense row-major operands.
type UserCall interface {
	ir.Native
	Launch(s *cuda.Stream, in, out []uintptr) error
}

func (b *builder) claim(n *ir.Node) (compile.Claim, bool) {
	_, ok := n.Attr.(UserCall)
	return compile.Claim{}, ok
}

// call returns the launcher of a composite that was claimed.
func (b *builder) call(s *compile.Step) (launcher, error) {
	launch := s.Call.Attr.(UserCall).Launch
	return func(q *queue) error { return launch(q.stream, q.operands(s.In), q.operands(s.Out)) }, nil
}

func (q *queue) operands(operands []compile.Operand) []uintptr {
	addresses := make([]uintptr, len(operands))
	for i, o := range operands {
		addresses[i] = q.operand(o)
	}
	return addresses
}

// endsInKernel reports whether the last thing that a step queues is known to be a kernel.
func endsInKernel(s *compile.Step) bool { return s.Call == nil || s.Call.Op == ir.OpMatMul }
