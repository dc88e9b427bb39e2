package cublaslt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	ltDescCreate    = procs.Need("cublasLtMatmulDescCreate")
	ltDescDestroy   = procs.Need("cublasLtMatmulDescDestroy")
	ltDescSet       = procs.Need("cublasLtMatmulDescSetAttribute")
	ltLayoutCreate  = procs.Need("cublasLtMatrixLayoutCreate")
	ltLayoutDestroy = procs.Need("cublasLtMatrixLayoutDestroy")
	ltLayoutSet     = procs.Need("cublasLtMatrixLayoutSetAttribute")
	ltMatmul        = procs.Need("cublasLtMatmul")
)

const (
	descPointerMode = 2
	descTransA      = 3
	descTransB      = 4
	descEpilogue    = 7
	descBiasPointer = 8

	layoutBatchCount  = 5
	layoutBatchStride = 6

	pointerModeDevice = 1
	opTranspose       = 1
)

// Plan holds the library's descriptors of one [Gemm].
type Plan struct {
	gemm Gemm

	mu         sync.Mutex // Run changes the descriptor and the fields below
	desc       uintptr
	a, b, c, d uintptr

	// What a call passes by address lives here, on the heap, so that Run allocates nothing.
	alpha, beta uint64
	algo        [8]uint64
}

// NewPlan describes g to the library. It needs no context.
func NewPlan(g Gemm) (*Plan, error) {
	if _, err := Load(); err != nil {
		return nil, err
	}
	if g.M < 1 || g.N < 1 || g.K < 1 || g.Batch < 0 || g.Batch > math.MaxInt32 {
		return nil, fmt.Errorf("%v: sizes must be positive", g)
	}
	p := &Plan{gemm: g.withDefaults()}
	if err := p.describe(); err != nil {
		p.Destroy()
		return nil, fmt.Errorf("%v: %w", g, err)
	}
	return p, nil
}

func (p *Plan) describe() error {
	g := p.gemm
	scale := F32
	if g.Compute == Compute64F {
		scale = F64
	}
	err := check(ltDescCreate, ltDescCreate.Call(uintptr(unsafe.Pointer(&p.desc)), uintptr(g.Compute), uintptr(scale)))
	if err != nil {
		return err
	}
	errs := []error{
		p.layout(&p.a, g.A, g.M, g.K, g.TransA),
		p.layout(&p.b, g.B, g.K, g.N, g.TransB),
		p.layout(&p.c, g.C, g.M, g.N, false),
		p.layout(&p.d, g.D, g.M, g.N, false),
	}
	setIf := func(when bool, attr uintptr, value int32) {
		if when {
			errs = append(errs, set(ltDescSet, p.desc, attr, value))
		}
	}
	setIf(g.TransA, descTransA, opTranspose)
	setIf(g.TransB, descTransB, opTranspose)
	setIf(g.DeviceScalars, descPointerMode, pointerModeDevice)
	setIf(g.Epilogue != 0, descEpilogue, int32(g.Epilogue))
	return errors.Join(errs...)
}

func (p *Plan) layout(out *uintptr, m Matrix, rows, cols int64, transposed bool) error {
	if transposed {
		rows, cols = cols, rows
	}
	err := check(ltLayoutCreate,
		ltLayoutCreate.Call(uintptr(unsafe.Pointer(out)), uintptr(m.Type), uintptr(rows), uintptr(cols),
			uintptr(cmp.Or(m.LD, rows))))
	if err != nil || p.gemm.Batch == 1 {
		return err
	}
	return errors.Join(
		set(ltLayoutSet, *out, layoutBatchCount, int32(p.gemm.Batch)),
		set(ltLayoutSet, *out, layoutBatchStride, m.Stride))
}

// setBias does nothing without that epilogue: the library fails a product that has an address which it does not use.
func (p *Plan) setBias(addr uintptr) error {
	if p.gemm.Epilogue != Bias {
		return nil
	}
	return set(ltDescSet, p.desc, descBiasPointer, addr)
}

func set[T any](setter *dynlib.Proc, object, attr uintptr, value T) error {
	return check(setter, setter.Call(object, attr, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value)))
}

// Operands are the device addresses and scalars of one run.
type Operands struct {
	A, B, D uintptr
	C       uintptr // 0 means D
	Bias    uintptr // for that epilogue

	Alpha, Beta         float64 // without DeviceScalars; an Alpha of 0 is 0, not 1
	AlphaAddr, BetaAddr uintptr // with DeviceScalars

	Workspace     uintptr // aligned to 256
	WorkspaceSize int64   // at least the algorithm's
}

// Run queues the product on s.
func (p *Plan) Run(h Handle, s driver.Stream, algo Algorithm, o Operands) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.run(h, s, algo, o); err != nil {
		return fmt.Errorf("%v: %w", p.gemm, err)
	}
	return nil
}

func (p *Plan) run(h Handle, s driver.Stream, algo Algorithm, o Operands) error {
	g := &p.gemm
	switch {
	case p.desc == 0:
		return errDestroyed
	case o.WorkspaceSize < algo.Workspace:
		return fmt.Errorf("the algorithm needs %d bytes of workspace but has %d", algo.Workspace, o.WorkspaceSize)
	case g.Epilogue == Bias && o.Bias == 0:
		return errors.New("the address of the bias is missing")
	case g.DeviceScalars && (o.AlphaAddr == 0 || o.BetaAddr == 0):
		return errors.New("the address of alpha or beta is missing")
	}
	if err := p.setBias(o.Bias); err != nil {
		return err
	}
	alpha, beta := o.AlphaAddr, o.BetaAddr
	if !g.DeviceScalars {
		p.alpha, p.beta = g.Compute.bits(o.Alpha), g.Compute.bits(o.Beta)
		alpha, beta = uintptr(unsafe.Pointer(&p.alpha)), uintptr(unsafe.Pointer(&p.beta))
	}
	p.algo = algo.opaque
	defer runtime.KeepAlive(p)
	return check(ltMatmul,
		ltMatmul.Fast(uintptr(h), p.desc, alpha, o.A, p.a, o.B, p.b, beta, cmp.Or(o.C, o.D), p.c, o.D, p.d,
			uintptr(unsafe.Pointer(&p.algo)), o.Workspace, uintptr(o.WorkspaceSize), uintptr(s)))
}

// bits returns x in the type of alpha and beta.
func (c Compute) bits(x float64) uint64 {
	if c == Compute64F {
		return math.Float64bits(x)
	}
	return uint64(math.Float32bits(float32(x)))
}

var errDestroyed = errors.New("the plan is destroyed")

// Destroy releases the descriptors. Queued and captured runs are not affected.
func (p *Plan) Destroy() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, layout := range []uintptr{p.a, p.b, p.c, p.d} {
		if layout != 0 {
			ltLayoutDestroy.Call(layout)
		}
	}
	if p.desc != 0 {
		ltDescDestroy.Call(p.desc)
	}
	p.desc, p.a, p.b, p.c, p.d = 0, 0, 0, 0, 0
}
