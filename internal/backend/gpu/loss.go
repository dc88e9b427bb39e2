package gpu

import (
	"cmp"

	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

func (b *builder) claimLoss(n *ir.Node) (compiler.Claim, bool) {
	if _, ok := n.Attr.(ir.ProductLoss); !ok {
		return compiler.Claim{}, false
	}
	rows, weights := n.In[0], n.In[3]
	accepts := func(input int, strides []int, offset int) bool {
		o := compiler.Operand{Shape: n.In[input].Shape, Strides: strides}
		return (input == 0 || input == 3) && o.IsMatrix() && o.Matrix().Leading%8 == 0 && offset%8 == 0
	}
	return compiler.Claim{Accepts: accepts, Flops: 2 * float64(rows.Size()) * float64(weights.Dim(1))},
		b.tiledTerms() > 0 && rows.Dim(1)%8 == 0
}

func (b *builder) loss(s *compiler.Step, _ []byte) ([]*candidate, error) {
	rows, labels, floors, weights := s.In[0], s.In[1], s.In[2], s.In[3]
	var bias compiler.Operand
	if len(s.In) > 4 {
		bias = s.In[4]
	}
	k := codegen.Loss{
		Rows: rows.Shape[0], Inner: rows.Shape[1], Columns: weights.Shape[1],
		Classes: s.Call.Attr.(ir.ProductLoss).Classes, Bias: bias.Buffer != nil,
		AAlongK: !rows.Matrix().Transposed, BAlongK: weights.Matrix().Transposed,
	}.Generate(b.codeTarget())
	operands, errors, rest := matricesThen([]compiler.Operand{rows, weights}), s.Out[1], addresses(labels, floors, bias)
	return []*candidate{inTurn(
		b.generated(k[0], func(q *queue) error {
			return cmp.Or(operands(q), mapMatrix(q, errors, codegen.LossBoxRows), rest(q))
		}),
		b.generated(k[1], addresses(labels, floors, s.Out[0], errors, s.Out[2])),
	)}, nil
}
