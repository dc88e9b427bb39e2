package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// A step that makes a token or two reads every weight once, and its time goes to memory and to starting kernels. So its
// products share launches, take in the kernel before them, and fetch their weights early.

func (b *builder) claimVector(n *ir.Node) (compiler.Claim, bool) {
	if _, ok := n.Attr.(ir.Products); !ok {
		return compiler.Claim{}, false
	}
	x := n.In[0]
	// Before compute capability 9.0 a kernel cannot start beside the one before it, and cuBLASLt does as well.
	return compiler.Claim{}, b.device.sm() >= 90 && x.DType.IsHalf() &&
		x.Dim(0) <= codegen.VectorRows && x.Dim(1) <= codegen.VectorInner && x.Dim(1)%8 == 0
}

func (b *builder) vector(s *compiler.Step, _ []byte) ([]*candidate, error) {
	x := s.In[0]
	v := codegen.Vector{
		Rows: x.Shape[0], Inner: x.Shape[1], Element: x.Buffer.DType, Early: true,
		Prologue: s.Prologue, Input: x.Buffer,
	}
	for _, w := range s.Call.In[1:] {
		held, isVar := w.Attr.(*ir.Var)
		v.Widths, v.Early = append(v.Widths, w.Dim(0)), v.Early && isVar && !b.updated[held] && !b.updated[held.Source]
	}
	k, ok := v.Generate()
	if !ok {
		return nil, nil
	}
	operands := slices.Concat(s.In, s.Out)
	if s.Prologue != nil {
		operands[0] = compiler.Operand{}
	}
	return []*candidate{b.generated(k, addresses(operands...))}, nil
}
