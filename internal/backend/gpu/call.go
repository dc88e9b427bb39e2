package gpu

import (
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// UserCall is a composite whose kernels a user launches, given the addresses of dense row-major operands.
type UserCall interface {
	ir.Native
	Launch(s *cuda.Stream, in, out []uintptr) error
}

func (b *builder) claim(n *ir.Node) (compiler.Claim, bool) {
	switch attr := n.Attr.(type) {
	case UserCall, *backend.AllReduce:
		return compiler.Claim{}, true
	case *ir.Scan:
		return scanClaim(n, attr), true
	case ir.Conv:
		_, own := b.depthwise(n, attr)
		return compiler.ConvClaim(n), own || b.takesConv(n, attr)
	case ir.Attention:
		return b.claimAttention(n, attr, false)
	case ir.AttentionGrad:
		return b.claimAttention(n, attr.Forward, true)
	}
	return compiler.Claim{}, false
}

// call returns the launcher of a composite that was claimed.
func (b *builder) call(s *compiler.Step) (launcher, error) {
	switch attr := s.Call.Attr.(type) {
	case *backend.AllReduce:
		return b.allReduce(s, attr), nil
	case *ir.Scan:
		return b.scan(s, attr)
	case ir.Conv:
		if d, own := b.depthwise(s.Call, attr); own {
			return b.depthwiseConv(s, d), nil
		}
		return b.conv(s, attr)
	case ir.Attention:
		return b.attention(s, attr, false)
	case ir.AttentionGrad:
		return b.attention(s, attr.Forward, true)
	}
	launch := s.Call.Attr.(UserCall).Launch
	return func(q *queue) error { return launch(q.stream, q.operands(s.In), q.operands(s.Out)) }, nil
}

func (q *queue) operands(operands []compiler.Operand) []uintptr {
	addresses := make([]uintptr, len(operands))
	for i, o := range operands {
		addresses[i] = q.operand(o)
	}
	return addresses
}

// endsInKernel reports whether the last thing that a step queues is known to be a kernel.
func endsInKernel(s *compiler.Step) bool {
	if s.Call == nil {
		return true
	}
	_, foreign := s.Call.Attr.(ir.Native)
	return !foreign
}
