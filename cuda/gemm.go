package cuda

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/nv/cublaslt"
)

// Float is what [Gemm] and the random fills work on.
type Float interface{ float32 | float64 }

// A GemmOption configures [Gemm].
type GemmOption struct{ set func(*gemmOptions) }

type gemmOptions struct{ transA, transB, tf32 bool }

// TransposeA says that a is stored k×m.
func TransposeA() GemmOption { return GemmOption{func(o *gemmOptions) { o.transA = true }} }

// TransposeB says that b is stored n×k.
func TransposeB() GemmOption { return GemmOption{func(o *gemmOptions) { o.transB = true }} }

// TF32 lets a float32 product round its inputs to 10 bits of mantissa, which tensor cores multiply much faster.
func TF32() GemmOption { return GemmOption{func(o *gemmOptions) { o.tf32 = true }} }

// Gemm queues c = alpha·a·b + beta·c, through cuBLASLt. The matrices are dense and row-major: a is m×k, b is k×n
// and c is m×n, and each buffer has exactly that length. The result must not overlap an input.
func Gemm[T Float](s *Stream, m, n, k int, alpha T, a, b *Buffer[T], beta T, c *Buffer[T], opts ...GemmOption) error {
	return s.run("Gemm", func(call *call) error {
		if m < 1 || n < 1 || k < 1 {
			return fmt.Errorf("the sizes m=%d, n=%d and k=%d must be positive", m, n, k)
		}
		addrA, errA := useMatrix(call, s, "a", a, m, k)
		addrB, errB := useMatrix(call, s, "b", b, k, n)
		addrC, errC := useMatrix(call, s, "c", c, m, n)
		if err := cmp.Or(errA, errB, errC); err != nil {
			return err
		}
		if c.r.overlaps(a.r) || c.r.overlaps(b.r) {
			return errors.New("c overlaps a or b")
		}

		// The library is column-major, where the same memory holds cᵀ = bᵀ·aᵀ.
		o := apply(gemmOptions{}, opts)
		elem, compute := cublaslt.F32, cublaslt.Compute32F
		if sizeOf[T]() == 8 {
			elem, compute = cublaslt.F64, cublaslt.Compute64F
		} else if o.tf32 {
			compute = cublaslt.ComputeTF32
		}
		matrix := func(addr uintptr) cublaslt.Matrix {
			addr |= alignment
			return cublaslt.Matrix{Type: elem, Align: int(addr & -addr)}
		}
		return call.gemm(s, cublaslt.Gemm{
			M: int64(n), N: int64(m), K: int64(k), TransA: o.transB, TransB: o.transA,
			A: matrix(addrB), B: matrix(addrA), D: matrix(addrC),
			Compute: compute, MaxWorkspace: s.ctx.workspaceSize(),
		}, cublaslt.Operands{A: addrB, B: addrA, D: addrC, Alpha: float64(alpha), Beta: float64(beta)})
	})
}

func useMatrix[T Float](k *call, s *Stream, name string, b *Buffer[T], rows, cols int) (uintptr, error) {
	addr, err := k.use(s, b.region(), readWrite)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	if b.Len()%rows != 0 || b.Len()/rows != cols {
		return 0, fmt.Errorf("%s has %d elements, not %d×%d", name, b.Len(), rows, cols)
	}
	return addr, nil
}

func (k *call) gemm(s *Stream, g cublaslt.Gemm, o cublaslt.Operands) error {
	libs := &k.c.libs
	h, err := libs.blasHandle()
	if err != nil {
		return err
	}
	s.libs.mu.Lock()
	defer s.libs.mu.Unlock()
	o.Workspace, o.WorkspaceSize, err = s.workspaceLocked(k)
	if err != nil {
		return err
	}
	libs.mu.Lock()
	defer libs.mu.Unlock()
	p, err := libs.planLocked(g)
	if err != nil {
		return err
	}
	return k.timed(s, "gemm", func() error { return p.Run(h, s.handle, p.algorithm, o) })
}

// maxPlans bounds the cache of plans, for programs whose shapes never repeat.
const maxPlans = 1024

type gemmPlan struct {
	*cublaslt.Plan
	algorithm cublaslt.Algorithm
}

func (l *libraries) planLocked(g cublaslt.Gemm) (gemmPlan, error) {
	if p, ok := l.plans[g]; ok {
		return p, nil
	}
	plan, err := cublaslt.NewPlan(g)
	if err != nil {
		return gemmPlan{}, err
	}
	algorithms, err := plan.Algorithms(l.blas, 1)
	if err != nil {
		plan.Destroy()
		return gemmPlan{}, err
	}
	if l.plans == nil || len(l.plans) == maxPlans {
		l.dropPlans()
	}
	l.plans[g] = gemmPlan{plan, algorithms[0]}
	return l.plans[g], nil
}

func (l *libraries) dropPlans() {
	for _, p := range l.plans {
		p.Destroy()
	}
	l.plans = map[cublaslt.Gemm]gemmPlan{}
}
