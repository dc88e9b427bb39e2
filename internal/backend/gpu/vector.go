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
	v := codegen.Vector{FewRows: b.fewRows(s)}
	for _, w := range s.Call.In[1:] {
		v.Widths = append(v.Widths, w.Dim(0))
	}
	return b.fewRowsCandidates(s, v.Generate), nil
}

// quantizedWeights returns the matrices whose transposes a node multiplies by, or nil.
func quantizedWeights(n *ir.Node) []ir.Quantized {
	if m, ok := n.Attr.(ir.QuantizedMatMul); ok && !m.Backward {
		return []ir.Quantized{m.Weight}
	}
	p, _ := n.Attr.(ir.QuantizedProducts)
	return p.Weights
}

func (b *builder) claimQuantized(n *ir.Node) (compiler.Claim, bool) {
	weights := quantizedWeights(n)
	if weights == nil || slices.ContainsFunc(weights, func(w ir.Quantized) bool { return w.Rows == 0 }) {
		return compiler.Claim{}, false
	}
	x := n.In[0]
	return compiler.Claim{Accepts: compiler.Aligned(n)}, x.DType != ir.F64 && x.Size() > 0 &&
		x.Dim(0) <= codegen.QuantizedRows && x.Dim(1) <= codegen.QuantizedInner
}

func (b *builder) quantized(s *compiler.Step, _ []byte) ([]*candidate, error) {
	q := codegen.Quantized{FewRows: b.fewRows(s), Weights: quantizedWeights(s.Call)}
	return b.fewRowsCandidates(s, func() (codegen.Kernel, bool) { return q.Generate(b.codeTarget()) }), nil
}

// fewRows describes a call's first operand. The others are its weights.
func (b *builder) fewRows(s *compiler.Step) codegen.FewRows {
	x := s.In[0]
	changes := func(w *ir.Node) bool {
		held, isVar := w.Attr.(*ir.Var)
		return !isVar || b.updated[held] || b.updated[held.Source]
	}
	return codegen.FewRows{
		Rows: x.Shape[0], Inner: x.Shape[1], Element: x.Buffer.DType, Prologue: s.Prologue, Input: x.Buffer,
		Early: !slices.ContainsFunc(s.Call.In[1:], changes),
	}
}

func (b *builder) fewRowsCandidates(s *compiler.Step, generate func() (codegen.Kernel, bool)) []*candidate {
	k, ok := generate()
	if !ok {
		return nil
	}
	operands := slices.Concat(s.In, s.Out)
	if s.Prologue != nil {
		operands[0] = compiler.Operand{}
	}
	return []*candidate{b.generated(k, addresses(operands...))}
}
