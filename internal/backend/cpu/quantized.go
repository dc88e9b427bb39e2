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
			Codes: m.bytes(s.In[1]), Scales: m.bytes(s.In[2]), WideScales: w.WideScales,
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

func claimIntegers(n *ir.Node) (compiler.Claim, bool) {
	product, ok := n.Attr.(ir.IntegerMatMul)
	if !ok {
		return compiler.Claim{}, false
	}
	flops := 2 * float64(n.Results[0].Shape.Size()) * float64(product.Inner)
	return compiler.Claim{Accepts: compiler.Aligned(n), Flops: flops}, true
}

func (b builder) integerMatMul(s *compiler.Step) (action, error) {
	x, columns, finish := s.In[0].Shape, s.In[1].Shape[1], epilogue(s)
	return func(m *memory) error {
		words := func(o compiler.Operand) []int32 { return raw.As[int32](m.bytes(o)) }
		g := simd.IntegerGEMM{
			Batch: x[0], M: x[1], N: columns, K: s.Call.Attr.(ir.IntegerMatMul).Inner,
			A: m.bytes(s.In[0]), B: m.bytes(s.In[1]), ZeroA: words(s.In[2])[0], ZeroB: words(s.In[3]),
			C: words(s.Out[0]),
		}
		if finish != nil {
			g.Finish = finish.finisher(b.device, m, columns)
		}
		b.pool.IntegerGEMM(&g)
		return nil
	}, nil
}
