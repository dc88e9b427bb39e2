package cublaslt

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

var (
	ltPrefCreate  = procs.Need("cublasLtMatmulPreferenceCreate")
	ltPrefDestroy = procs.Need("cublasLtMatmulPreferenceDestroy")
	ltPrefSet     = procs.Need("cublasLtMatmulPreferenceSetAttribute")
	ltHeuristic   = procs.Need("cublasLtMatmulAlgoGetHeuristic")
)

const (
	prefMaxWorkspace  = 1
	prefReductionMask = 3
	prefAlignA        = 5
	prefAlignB        = 6
	prefAlignC        = 7
	prefAlignD        = 8

	reductionComputeType = 2
)

// Algorithm is one way to compute a product. It is comparable.
type Algorithm struct {
	opaque    [8]uint64
	Workspace int64 // bytes
}

// heuristicResult is a cublasLtMatmulHeuristicResult_t.
type heuristicResult struct {
	algo      [8]uint64
	workspace int64
	state     int32
	_         [5]int32
}

// Algorithms returns from 1 to n ways to compute the product, the likely fastest first.
// If there is none, the error wraps [ErrNotSupported].
func (p *Plan) Algorithms(h Handle, n int) ([]Algorithm, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	algos, err := p.algorithms(h, max(n, 1), p.gemm.MaxWorkspace)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", p.gemm, err)
	}
	if !p.gemm.FixedOrder || !slices.ContainsFunc(algos, Algorithm.drawsTiles) {
		return algos, nil
	}
	fixed, _ := p.algorithms(h, len(algos), 0) // if that fails, nothing is replaced
	fixed = slices.DeleteFunc(fixed, func(a Algorithm) bool { return slices.Contains(algos, a) })
	for i, a := range algos {
		if a.drawsTiles() && len(fixed) > 0 {
			algos[i], fixed = fixed[0], fixed[1:]
		}
	}
	return algos, nil
}

// drawsTiles reports whether the workspace is only a counter. Given none, the library offers the same kernels with a
// fixed order.
func (a Algorithm) drawsTiles() bool { return a.Workspace == 4 }

func (p *Plan) algorithms(h Handle, n int, workspace int64) ([]Algorithm, error) {
	if p.desc == 0 {
		return nil, errDestroyed
	}
	var pref uintptr
	if err := check(ltPrefCreate, ltPrefCreate.Call(uintptr(unsafe.Pointer(&pref)))); err != nil {
		return nil, err
	}
	defer ltPrefDestroy.Call(pref)

	// The heuristic reads only the alignment of the bias's address, so a made-up one does.
	const somewhere = 1<<32 + 256
	g := p.gemm
	err := errors.Join(
		p.setBias(somewhere),
		set(ltPrefSet, pref, prefMaxWorkspace, workspace),
		set(ltPrefSet, pref, prefAlignA, g.A.alignment(g.Batch)),
		set(ltPrefSet, pref, prefAlignB, g.B.alignment(g.Batch)),
		set(ltPrefSet, pref, prefAlignC, g.C.alignment(g.Batch)),
		set(ltPrefSet, pref, prefAlignD, g.D.alignment(g.Batch)))
	if err == nil && g.Deterministic {
		err = set(ltPrefSet, pref, prefReductionMask, uint32(reductionComputeType))
	}
	if err != nil {
		return nil, err
	}

	results := make([]heuristicResult, n)
	var count int32
	if err := check(ltHeuristic, ltHeuristic.Call(uintptr(h), p.desc, p.a, p.b, p.c, p.d, pref,
		uintptr(n), uintptr(unsafe.Pointer(&results[0])), uintptr(unsafe.Pointer(&count)))); err != nil {
		return nil, err
	}
	var algos []Algorithm
	for _, r := range results[:count] {
		if r.state == 0 {
			algos = append(algos, Algorithm{r.algo, r.workspace})
		}
	}
	if len(algos) == 0 {
		return nil, fmt.Errorf("no algorithm: %w", ErrNotSupported)
	}
	return algos, nil
}
