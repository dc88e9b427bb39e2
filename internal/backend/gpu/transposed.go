package gpu

import (
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// In tf32, wgmma needs an operand whose neighbouring elements are those that are summed over. Neither operand of a
// weight's gradient lies so, which leaves cuBLASLt kernels of about half the speed. A copy can cost less than that.

// worthTransposing is the least number of multiplications in a product for which it might.
const worthTransposing = 1 << 31

func (b *builder) claimTransposed(n *ir.Node) (compiler.Claim, bool) {
	claim, ok := compiler.ProductClaim(n)
	return claim, ok && b.device.sm() == 90 && b.opts.Tuning == backend.Measured && n.In[0].DType == ir.F32 &&
		n.Precision != ir.PrecisionFP32 && n.Size() == n.Dim(-2)*n.Dim(-1) && claim.Flops >= 2*worthTransposing
}

// transposedProduct returns cuBLASLt's algorithms on a transposed copy of the smaller operand.
func (b *builder) transposedProduct(s *compiler.Step, saved []byte) ([]*candidate, error) {
	p := s.Product()
	left, right := p.A.Matrix(), p.B.Matrix()
	if !left.Transposed || right.Transposed || len(p.More) > 0 {
		return nil, nil
	}
	t := codegen.Transposition{Rows: left.Cols, Columns: left.Rows, From: left.Leading, To: (left.Cols + 3) / 4 * 4}
	smaller, turned := &p.A, compiler.Operand{Shape: ir.Shape{left.Rows, left.Cols}, Strides: []int{t.To, 1}}
	if right.Cols < left.Rows {
		t.Columns, t.From = right.Cols, right.Leading
		smaller, turned = &p.B, compiler.Operand{Shape: ir.Shape{right.Rows, right.Cols}, Strides: []int{1, t.To}}
	}
	turned.Buffer = &loop.Buffer{DType: ir.F32, Len: t.Columns * t.To}
	turn := b.generated(t.Generate(), addresses(*smaller, turned))
	turn.giveScratch([]*loop.Buffer{turned.Buffer})
	*smaller = turned
	candidates, err := b.blasTerm(s, p, 0, aligned(turn.scratch))
	for i, c := range candidates {
		candidates[i] = inTurn(turn, c)
	}
	return byPlace(candidates, saved), err
}
