package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// A step that makes a token or two reads every weight once, and its time goes to memory and to starting kernels.
// These two implementations are for such steps.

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
		Rows: x.Shape[0], Inner: x.Shape[1], Element: x.Buffer.DType, Early: true, Prologue: s.Prologue, Input: x.Buffer,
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

// describeDecode returns attention's sizes, or false if it is not of a kind that the decoding kernel takes.
func (b *builder) describeDecode(n *ir.Node) (d codegen.Decode, biased, ok bool) {
	switch a := n.Attr.(type) {
	case ir.Attention:
		d.Scale, d.Keys, d.Place, biased, ok = a.Scale, n.In[1].Shape[2], ir.I32, a.Biased, !a.Causal && a.Dropout == 0
	case ir.PagedAttention:
		d.Scale, d.Keys, d.Place, d.Capacity = a.Scale, n.In[4].Shape[1], n.In[4].DType, n.In[1].Shape[2]
		biased, ok = true, true
	}
	if !ok {
		return d, false, false
	}
	q := n.In[0].Shape
	d.Batch, d.Heads, d.Queries, d.Width, d.Groups, d.Element = q[0], q[1], q[2], q[3], n.In[1].Shape[1], b.computedIn(n)
	return d, biased, b.device.sm() >= 80 && !b.opts.Unfused && d.Element.IsHalf() && d.Fits() &&
		n.In[2].Shape[3] == d.Width && (!biased || n.In[3].Shape[3] == d.Keys)
}

func (b *builder) claimDecode(n *ir.Node) (compiler.Claim, bool) {
	_, biased, ok := b.describeDecode(n)
	if !ok {
		return compiler.Claim{}, false
	}
	return attentionClaim(n, biased, false), true
}

func (b *builder) decode(s *compiler.Step, _ []byte) ([]*candidate, error) {
	d, biased, _ := b.describeDecode(s.Call)
	strides := func(i int) []int {
		along := attentionStrides(s.In[i].Shape, s.In[i].Strides)
		return []int{int(along.Batch), int(along.Head), int(along.Row)}
	}
	d.Q, d.K, d.V = strides(0), strides(1), strides(2)
	if biased {
		d.Bias = strides(3)
	}
	operands := make([]compiler.Operand, 7)
	copy(operands, s.In)
	copy(operands[5:], s.Out)
	return []*candidate{b.generated(d.Generate(b.codeTarget()), addresses(operands...))}, nil
}
