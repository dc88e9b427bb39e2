package gpu

import (
	"cmp"
	"fmt"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/kcache"
)

// blasWorkspace is as much as any of the library's algorithms can use.
const blasWorkspace = 32 << 20

// product is a matrix product with its algorithm chosen.
type product struct {
	plan      *cublaslt.Plan
	algorithm cublaslt.Algorithm
}

var blasTypes = map[ir.DType]cublaslt.Type{ir.F16: cublaslt.F16, ir.BF16: cublaslt.BF16, ir.F32: cublaslt.F32, ir.F64: cublaslt.F64}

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
	return cublaslt.Matrix{Type: blasTypes[o.Buffer.DType], LD: int64(m.Leading), Stride: int64(m.Stride), Align: align & -align}
}

// matMul returns the launcher of a product. The library's matrices are column-major, so it computes the transpose.
func (b *builder) matMul(s *compiler.Step) (launcher, error) {
	left, right := s.In[0].Matrix(), s.In[1].Matrix()
	g := cublaslt.Gemm{
		M: int64(right.Cols), N: int64(left.Rows), K: int64(left.Cols), Batch: left.Batch,
		TransA: right.Transposed, TransB: left.Transposed,
		A: blasMatrix(s.In[1]), B: blasMatrix(s.In[0]), D: blasMatrix(s.Out[0]),
		DeviceScalars: len(s.In) == 5, MaxWorkspace: min(cmp.Or(b.opts.Workspace, blasWorkspace), blasWorkspace), Deterministic: b.opts.Tuning == backend.Deterministic,
	}
	if s.Call.In[0].DType == ir.F32 && s.Call.Precision != ir.PrecisionFP32 && b.device.sm() >= 80 {
		g.Compute = cublaslt.ComputeTF32
	}
	if len(s.In) == 3 {
		g.Epilogue = cublaslt.Bias
	}
	if b.products[g] == nil {
		plan, err := cublaslt.NewPlan(g)
		if err != nil {
			return nil, err
		}
		b.cleanups = append(b.cleanups, func() error { plan.Destroy(); return nil })
		p := &product{plan: plan}
		if err := b.chooseAlgorithm(p, g, s); err != nil {
			return nil, err
		}
		b.products[g] = p
	}
	p := b.products[g]
	reserve(s, p.algorithm.Workspace)
	return func(q *queue) error {
		return p.run(q.raw, p.algorithm, q.operands(s.In), q.operand(s.Out[0]), q.address(s.Scratch))
	}, nil
}

func (p *product) run(r *cuda.Raw, algorithm cublaslt.Algorithm, in []uintptr, out, workspace uintptr) error {
	handle, err := r.BLAS()
	if err != nil {
		return err
	}
	o := cublaslt.Operands{A: in[1], B: in[0], D: out, Alpha: 1, Workspace: workspace, WorkspaceSize: algorithm.Workspace}
	switch len(in) {
	case 3:
		o.Bias = in[2]
	case 5:
		o.AlphaAddr, o.BetaAddr = in[3], in[4]
	}
	return p.plan.Run(cublaslt.Handle(handle), driver.Stream(r.Stream()), algorithm, o)
}

func (b *builder) chooseAlgorithm(p *product, g cublaslt.Gemm, s *compiler.Step) error {
	version, err := cublaslt.Version()
	if err != nil {
		return err
	}
	wanted := 1
	if b.opts.Tuning == backend.Measured {
		wanted = timedAlgorithms
	}
	var algorithms []cublaslt.Algorithm
	err = b.device.main.Do(func(r *cuda.Raw) error {
		handle, err := r.BLAS()
		if err == nil {
			algorithms, err = p.plan.Algorithms(cublaslt.Handle(handle), wanted)
		}
		return err
	})
	if err != nil {
		return err
	}
	// What is kept is a place in the library's list, so no entry can name an algorithm that it would refuse.
	key := kcache.NewKey("product", fmt.Sprint(version, len(algorithms)), b.device.info.Name, fmt.Sprintf("%#v", g))
	if place, _ := kcache.Default().Get(key); len(place) == 1 && int(place[0]) < len(algorithms) {
		p.algorithm = algorithms[place[0]]
		return nil
	}
	candidates := make([]candidate, len(algorithms))
	for i, algorithm := range algorithms {
		candidates[i] = candidate{algorithm.Workspace, func(r *cuda.Raw, in, out []uintptr, workspace uintptr) error {
			return p.run(r, algorithm, in, out[0], workspace)
		}}
	}
	best, measured := b.device.fastest(s, candidates)
	if p.algorithm = algorithms[best]; measured {
		kcache.Default().Put(key, []byte{byte(best)})
	}
	return nil
}
