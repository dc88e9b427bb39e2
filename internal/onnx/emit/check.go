package emit

import (
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// check writes a check on data, given how many elements failed it. ONNX has no assertion, so the count is an index
// into a single 0, which a runtime refuses unless it is 0 too. The runtime's error gives the node's name.
func (s *scope) check(failures *ir.Node, number int) string {
	zero := s.op("Gather", s.inline(ir.Shape{1}, []int{0}), s.value(failures))
	site := failures.Site
	s.graph.Nodes[len(s.graph.Nodes)-1].Name = fmt.Sprintf("check %d: %s at %s got an index or a value out of range",
		number, site.Call, site.Pos())
	return zero
}

// guard returns a function that makes a value depend on all the checks, so that no runtime leaves them out.
func (s *scope) guard(checks []*ir.Node) func(x string) string {
	if len(checks) == 0 {
		return func(x string) string { return x }
	}
	zero := s.check(checks[0], 1)
	for i, failures := range checks[1:] {
		zero = s.op("Add", zero, s.check(failures, i+2))
	}
	return func(x string) string {
		return s.op("Gather", s.op("Unsqueeze", x, s.inline(ir.Shape{1}, []int{0})), zero)
	}
}
