package cpu

import (
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

func claimQuantized(n *ir.Node) (compiler.Claim, bool) {
	product, ok := n.Attr.(ir.QuantizedMatMul)
	if !ok || n.In[0].DType == ir.F64 {
		return compiler.Claim{}, false
	}
	return compiler.Claim{
		Accepts: compiler.Aligned(n), Narrow: []int{0}, NarrowOut: []int{0},
		Flops: 2 * float64(n.In[0].Shape[0]) * float64(product.Weight.Rows) * float64(product.Weight.Columns),
	}, true
}

func (b builder) quantizedMatMul(s *compiler.Step) (action, error) {
	product, finish := s.Call.Attr.(ir.QuantizedMatMul), epilogue(s)
	w := product.Weight
	return func(m *memory) error {
		g := simd.QuantizedGEMM{M: s.In[0].Shape[0], A: m.floats(s.In[0]), C: m.floats(s.Out[0]), W: simd.Quantized{
			Rows: w.Rows, Cols: w.PaddedColumns(), Bits: w.Bits, Group: w.Group,
			Codes: m.bytes(s.In[1]), Scales: raw.As[uint16](m.bytes(s.In[2])),
		}}
		if product.Backward {
			b.pool.QuantizedBackward(&g.W, g.M, g.C, g.A)
			return nil
		}
		if finish != nil {
			g.Finish = finish.finisher(b.device, m, w.Rows)
		}
		b.pool.QuantizedGEMM(&g)
		return nil
	}, nil
}
