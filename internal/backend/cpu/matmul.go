package cpu

import (
	"slices"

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

// matMul returns what runs a product. If finish is set, it is run on each block of the result as that is made.
func (d *device) matMul(s *compiler.Step, finish *program) func(*memory) error {
	a, b, c := s.In[0].Matrix(), s.In[1].Matrix(), s.Out[0].Matrix()
	if s.Call.DType == ir.F64 {
		return func(m *memory) error {
			d.matMul64(a, b, raw.As[float64](m.bytes(s.In[0])), raw.As[float64](m.bytes(s.In[1])), raw.As[float64](m.bytes(s.Out[0])))
			return nil
		}
	}
	return func(m *memory) error {
		alpha, beta := float32(1), float32(0)
		if len(s.In) > 2 {
			alpha, beta = m.floats(s.In[3])[0], m.floats(s.In[4])[0]
		}
		item := func(i int, g *simd.GEMM) {
			*g = simd.GEMM{M: c.Rows, N: c.Cols, K: a.Cols, Alpha: alpha, Beta: beta, C: m.floats(s.Out[0])[i*c.Stride:], LDC: c.Cols}
			g.A.Data, g.B.Data = m.floats(s.In[0])[i*a.Stride:], m.floats(s.In[1])[i*b.Stride:]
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
			g.Finish, g.Prefetch = finish.finisher(d, m, c.Cols), finish.streamed(m, s.Out[0].Buffer)
		}
		d.pool.GEMM(&g)
		return nil
	}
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

// canFinish reports whether the step after a call can be run on each block of its result while that is in the cache.
func canFinish(call, next *compiler.Step) bool {
	_, product := call.Attr().(ir.MatMul)
	conv, _ := call.Attr().(ir.Conv)
	inBlocks := product && call.Call.DType == ir.F32 && call.Out[0].Matrix().Batch == 1 || conv.Result == ir.ConvOutput
	if len(next.Kernels) != 1 || !inBlocks {
		return false
	}
	out, k := call.Out[0], next.Kernels[0]
	if k.Size() != out.Buffer.Len || k.Reduces() || k.Scatters() || innerDims(k) != nil || !slices.Contains(k.Buffers(loop.Load), out.Buffer) {
		return false
	}
	samePlace := loop.Index{Steps: ir.Shape(k.Dims).Strides()}
	return !slices.ContainsFunc(k.Code, func(in loop.Instr) bool {
		switch {
		case in.Buffer == nil:
			return false
		case in.Buffer.Storage == out.Buffer.Storage:
			return !in.Index.Equal(samePlace)
		}
		return in.Kind == loop.Store && slices.ContainsFunc(call.In, func(o compiler.Operand) bool {
			return overlap(o.Buffer.Storage, in.Buffer.Storage)
		})
	})
}

func overlap(a, b *loop.Storage) bool {
	return a == b || a.Place == loop.Arena && b.Place == loop.Arena && a.Index < b.Index+b.Bytes && b.Index < a.Index+a.Bytes
}

// streamed returns a variable of the result's size that the program reads, which a product can fetch ahead of it.
func (p *program) streamed(m *memory, result *loop.Buffer) []float32 {
	for _, in := range p.kernel.Code {
		if b := in.Buffer; in.Kind == loop.Load && b.Len == result.Len && b.DType == ir.F32 && b.Storage != result.Storage && b.Storage.Place == loop.Variable {
			return raw.As[float32](m.of(b.Storage))
		}
	}
	return nil
}
