package gpu

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/cublaslt"
)

// blasWorkspace is as much as any of the library's algorithms can use.
const blasWorkspace = 32 << 20

// blasPlan is a matrix product as cuBLASLt knows it, with the algorithms that it suggests.
type blasPlan struct {
	*cublaslt.Plan
	algorithms []cublaslt.Algorithm
}

var blasTypes = map[ir.DType]cublaslt.Type{
	ir.F16: cublaslt.F16, ir.BF16: cublaslt.BF16, ir.F32: cublaslt.F32, ir.F64: cublaslt.F64,
}

// alignment returns the largest power of two that an operand's address is known to be a multiple of.
func alignment(o compiler.Operand) int {
	bytes := o.Offset*o.Buffer.DType.Size() | compiler.Alignment
	if place := o.Buffer.Storage.Place; place == loop.Input || place == loop.Output {
		bytes |= vectorBytes
	}
	return bytes & -bytes
}

func blasMatrix(o compiler.Operand) cublaslt.Matrix {
	m := o.Matrix()
	align := alignment(o) | m.Stride*o.Buffer.DType.Size()
	return cublaslt.Matrix{
		Type: blasTypes[o.Buffer.DType], LD: int64(m.Leading), Stride: int64(m.Stride), Align: align & -align,
	}
}

// blasProduct returns cuBLASLt's algorithms for a product. In a sum of products, each is added to those before it.
func (b *builder) blasProduct(s *compiler.Step, saved []byte) ([]*candidate, error) {
	p := s.Product()
	candidates, err := b.blasTerm(s, p, 0, 0)
	if len(candidates) == 0 {
		return nil, err
	}
	for pair := range slices.Chunk(p.More, 2) {
		more, err := b.blasTerm(s, ir.Product[compiler.Operand]{A: pair[0], B: pair[1]}, 1, 0)
		if len(more) == 0 {
			return nil, err
		}
		for i, c := range candidates {
			candidates[i] = inTurn(c, more[min(i, len(more)-1)])
		}
	}
	return byPlace(candidates, saved), nil
}

// byPlace has candidates saved as places in the library's list, which cannot name an algorithm that it would refuse. It
// returns the saved one, or else all.
func byPlace(candidates []*candidate, saved []byte) []*candidate {
	for i, c := range candidates {
		c.saved = func() []byte { return []byte{byte(i)} }
	}
	if len(saved) == 1 && int(saved[0]) < len(candidates) {
		return candidates[saved[0]:][:1]
	}
	return candidates
}

// blasTerm returns the algorithms that add a product to beta times a step's result, and leave the first used bytes of
// scratch memory alone. The library's matrices are column-major, so it computes the transpose.
func (b *builder) blasTerm(
	s *compiler.Step, p ir.Product[compiler.Operand], beta float64, used int,
) (candidates []*candidate, _ error) {
	left, right := p.A.Matrix(), p.B.Matrix()
	g := cublaslt.Gemm{
		M: int64(right.Cols), N: int64(left.Rows), K: int64(left.Cols), Batch: left.Batch,
		TransA: right.Transposed, TransB: left.Transposed,
		A: blasMatrix(p.B), B: blasMatrix(p.A), D: blasMatrix(s.Out[0]), DeviceScalars: p.C.Buffer != nil,
		MaxWorkspace:  min(cmp.Or(b.opts.Workspace, blasWorkspace), blasWorkspace),
		Deterministic: b.opts.Tuning == backend.Deterministic, FixedOrder: !b.exchanges,
	}
	if p.A.Buffer.DType == ir.F32 && s.Call.Precision != ir.PrecisionFP32 && b.device.sm() >= 80 {
		g.Compute = cublaslt.ComputeTF32
	}
	if p.Bias.Buffer != nil {
		g.Epilogue = cublaslt.Bias
	}
	plan, err := b.planProduct(g)
	if err != nil {
		return nil, err
	}
	for _, algorithm := range plan.algorithms {
		candidates = append(candidates, &candidate{
			scratch: used + int(algorithm.Workspace),
			launch: func(q *queue) error {
				handle, err := q.raw.BLAS()
				if err != nil {
					return err
				}
				return plan.Run(cublaslt.Handle(handle), q.handle(), algorithm, cublaslt.Operands{
					A: q.operand(p.B), B: q.operand(p.A), D: q.operand(s.Out[0]), Bias: q.operand(p.Bias),
					Alpha: 1, Beta: beta, AlphaAddr: q.operand(p.Alpha), BetaAddr: q.operand(p.Beta),
					Workspace: q.scratch + uintptr(used), WorkspaceSize: algorithm.Workspace,
				})
			},
		})
	}
	return candidates, nil
}

func (b *builder) planProduct(g cublaslt.Gemm) (_ *blasPlan, err error) {
	if b.products[g] != nil {
		return b.products[g], nil
	}
	p := &blasPlan{}
	p.Plan, err = cublaslt.NewPlan(g)
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, func() error { p.Destroy(); return nil })
	return p, b.device.main.Do(func(r *cuda.Raw) error {
		handle, err := r.BLAS()
		if err == nil {
			p.algorithms, err = p.Algorithms(cublaslt.Handle(handle), b.suggestions())
		}
		if err == nil {
			b.products[g] = p
		}
		return err
	})
}

func (b *builder) integerMatMul(s *compiler.Step, _ []byte) ([]*candidate, error) {
	x := s.In[0].Shape
	k := codegen.IntegerProduct{
		Batch: x[0], Rows: x[1], Columns: s.In[1].Shape[1], Inner: s.Call.Attr.(ir.IntegerMatMul).Inner,
	}.Generate()
	return []*candidate{b.generated(k, addresses(slices.Concat(s.In, s.Out)...))}, nil
}
