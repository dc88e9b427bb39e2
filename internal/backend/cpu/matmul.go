package cpu

import (
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/raw"
)

func strides(m compiler.Matrix) (row, col int) {
	if m.Transposed {
		return 1, m.Leading
	}
	return m.Leading, 1
}

// matMul returns what runs a product. Its epilogue is run on each block of the result as that is made.
func (d *device) matMul(s *compiler.Step) (action, error) {
	p, finish := s.Product(), epilogue(s)
	a, b, c := p.A.Matrix(), p.B.Matrix(), s.Out[0].Matrix()
	if s.Call.DType == ir.F64 {
		return func(m *memory) error {
			doubles := func(o compiler.Operand) []float64 { return raw.As[float64](m.bytes(o)) }
			d.matMul64(a, b, doubles(p.A), doubles(p.B), doubles(s.Out[0]))
			return nil
		}, nil
	}
	aIsBF16 := holdsBF16(s.Call.In[0])
	return func(m *memory) error {
		alpha, beta := float32(1), float32(0)
		if p.C.Buffer != nil {
			alpha, beta = m.floats(p.Alpha)[0], m.floats(p.Beta)[0]
		}
		item := func(i int, g *simd.GEMM) {
			*g = simd.GEMM{M: c.Rows, N: c.Cols, K: a.Cols, Alpha: alpha, Beta: beta, LDC: c.Cols, AIsBF16: aIsBF16}
			g.C = m.floats(s.Out[0])[i*c.Stride:]
			g.A.Data = m.floats(p.A)[i*a.Stride:]
			if p.B.Buffer.DType.IsHalf() {
				g.HalfB = m.stored(p.B)
				g.HalfB.Data = g.HalfB.Data[2*i*b.Stride:]
			} else {
				g.B.Data = m.floats(p.B)[i*b.Stride:]
			}
			g.A.RowStride, g.A.ColStride = strides(a)
			g.B.RowStride, g.B.ColStride = strides(b)
		}
		if c.Batch > 1 {
			d.pool.GEMMBatch(c.Batch, item)
			return nil
		}
		var g simd.GEMM
		item(0, &g)
		if finish != nil {
			g.Finish, g.Prefetch = finish.finisher(d, m, c.Cols), finish.prefetchable(m, s.Out[0].Buffer)
		}
		d.pool.GEMM(&g)
		return nil
	}, nil
}

// holdsBF16 reports whether every value of n is sure to be a bfloat16, whatever its type. The compiler widens the left
// operand of a bfloat16 product, and may then move it or put zeros in its place.
func holdsBF16(n *ir.Node) bool {
	switch n = n.Base(); {
	case n.DType == ir.BF16 || n.IsConst(0):
		return true
	case n.Op == ir.OpCast && n.DType == ir.F32 || n.Op == ir.OpCopy:
		return holdsBF16(n.In[0])
	case n.Op == ir.OpSelect:
		return holdsBF16(n.In[1]) && holdsBF16(n.In[2])
	}
	return false
}

func (d *device) matMul64(a, b compiler.Matrix, left, right, out []float64) {
	aRow, aCol := strides(a)
	bRow, bCol := strides(b)
	d.pool.For(a.Batch*a.Rows, func(_, i int) {
		row, x, y := out[i*b.Cols:][:b.Cols], left[i/a.Rows*a.Stride+i%a.Rows*aRow:], right[i/a.Rows*b.Stride:]
		clear(row)
		for k := range a.Cols {
			for j := range row {
				row[j] += x[k*aCol] * y[k*bRow+j*bCol]
			}
		}
	})
}

// prefetchable returns a variable of the result's size that the program reads, for a product to prefetch.
func (p *program) prefetchable(m *memory, result *loop.Buffer) []float32 {
	for _, in := range p.kernel.Code {
		b := in.Buffer
		if in.Kind == loop.Load && b.Len == result.Len && b.DType == ir.F32 &&
			b.Storage != result.Storage && b.Storage.Place == loop.Variable {
			return raw.As[float32](m.of(b.Storage))
		}
	}
	return nil
}
