package cpu

import (
	"github.com/kiln/kiln/internal/compile"
	"github.com/kiln/kiln/internal/ir"
)

func claim(n *ir.Node) (compile.Claim, bool) {
	_, ok := n.Attr.(ir.HostCall)
	return compile.Claim{}, ok
}

// call returns what runs a composite that was claimed.
func (d *device) call(s *compile.Step) func(*memory) error {
	return func(m *memory) error {
		dense := func(operands []compile.Operand) [][]byte {
			blocks := make([][]byte, len(operands))
			for i, o := range operands {
				blocks[i] = m.bytes(o)[:o.Shape.Size()*o.Buffer.DType.Size()]
			}
			return blocks
		}
		out := dense(s.Out)
		for _, block := range out {
			clear(block)
		}
		return s.Call.Attr.(ir.HostCall).Call(dense(s.In), out)
	}
}
