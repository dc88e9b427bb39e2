package simd

import (
	"encoding/binary"
	"slices"

	"github.com/kiln/kiln/internal/raw"
)

// IntegerGEMM describes Batch exact products C = (A - ZeroA)*(B - ZeroB)ᵀ. A is M by K unsigned bytes, and B is N by
// K signed ones, with a zero point for each row. Zeros pad the rows of both to whole words. No size is zero.
type IntegerGEMM struct {
	Batch, M, N, K int
	A, B           []byte
	ZeroA          int32
	ZeroB, C       []int32
	// Finish is as in [GEMM], with the products one below the other.
	Finish func(worker, row, rows, col, cols int)
}

// An integerTile is the argument of a kernel that multiplies rows of bytes by one panel, into panelRows columns of c.
// Each result starts as base + factor*rowSum. The assembly finds its fields by name and checks nothing.
type integerTile struct {
	x, codes         []byte // the codes are [words, panelRows, wordBytes]
	c, rowSums       []int32
	rows, words, ldc int
	base, factor     [panelRows]int32
}

// integerSpace is a worker's memory for [Pool.IntegerGEMM].
type integerSpace struct {
	tile       integerTile
	ones       []byte
	rowSums    []int32
	columnSums [panelRows]int32
}

// IntegerGEMM computes the products g.
func (p *Pool) IntegerGEMM(g *IntegerGEMM) {
	const tasksPerThread, mostRows = 4, 384
	k := roundUp(g.K, wordBytes)
	rows := divide(g.M, max(ceilDiv(g.M*k, 2*cacheFloats), ceilDiv(g.M, mostRows)), 2*stripRows)
	tasks := min(ceilDiv(tasksPerThread*p.Threads(), g.Batch*rows.count), ceilDiv(g.M*g.N*k, smallTask))
	cols := divide(g.N, max(tasks, ceilDiv(g.N*rows.size, cacheFloats/2)), panelRows)
	p.For(g.Batch*rows.count*cols.count, func(worker, i int) {
		item := i / cols.count / rows.count
		row, height := rows.part(i / cols.count % rows.count)
		col, width := cols.part(i % cols.count)
		row += item * g.M
		w, x := &p.spaces[worker], first(g.A[row*k:], height*k)
		w.integers.sumRows(x, k, first(g.ZeroB[item*g.N+col:], width))
		for j := col; j < col+width; j += panelRows {
			w.multiplyIntegers(g, x, item*g.N+j, min(panelRows, g.N-j), g.C[row*g.N+j:])
		}
		if g.Finish != nil {
			g.Finish(worker, row, height, col, width)
		}
	})
}

// sumRows sets rowSums, unless all the zero points that they would be multiplied by are 0.
func (s *integerSpace) sumRows(x []byte, k int, zeros []int32) {
	s.rowSums = slices.Grow(s.rowSums[:0], len(x)/k)[:len(x)/k]
	if !slices.ContainsFunc(zeros, func(zero int32) bool { return zero != 0 }) {
		return
	}
	const evenBytes, eachQuarter = 0x00ff00ff00ff00ff, 0x0001000100010001
	for i := range s.rowSums {
		row, sum := x[i*k:][:k], int32(0)
		for ; len(row) >= 8; row = row[8:] {
			bytes := binary.LittleEndian.Uint64(row)
			sum += int32((bytes&evenBytes + bytes>>8&evenBytes) * eachQuarter >> 48)
		}
		for _, b := range row {
			sum += int32(b)
		}
		s.rowSums[i] = sum
	}
}

// multiplyIntegers packs count rows of B, from one on, and computes their columns of c.
func (w *workspace) multiplyIntegers(g *IntegerGEMM, x []byte, row, count int, c []int32) {
	s, words := &w.integers, ceilDiv(g.K, wordBytes)
	k := words * wordBytes
	w.packedB = grow(w.packedB, words*panelRows)
	Transpose(w.packedB, panelRows, raw.As[float32](first(g.B[row*k:], count*k)), words, count, words)
	if len(s.ones) < k {
		s.ones = slices.Repeat([]byte{1}, k)
	}
	t := &s.tile
	*t = integerTile{
		x: s.ones, codes: raw.Bytes(w.packedB), c: s.columnSums[:], rowSums: s.rowSums, rows: 1, words: words,
	}
	active.multiplyIntegers(t)
	for j, zero := range g.ZeroB[row:][:count] {
		t.base[j], t.factor[j] = g.ZeroA*(int32(g.K)*zero-s.columnSums[j]), -zero
	}
	t.x, t.rows = x, len(x)/k
	t.c, t.ldc = first(c, (t.rows-1)*g.N+count), g.N
	if count < panelRows {
		w.edge = grow(w.edge, t.rows*panelRows)
		t.c, t.ldc = raw.As[int32](raw.Bytes(w.edge)), panelRows
	}
	active.multiplyIntegers(t)
	if count < panelRows {
		active.copyRows(raw.As[float32](raw.Bytes(c)), g.N, w.edge, panelRows, t.rows, count)
	}
	t.x, t.c = nil, nil
}

func multiplyIntegersGo(t *integerTile) {
	for i := range t.rows {
		c := (*[panelRows]int32)(t.c[i*t.ldc:])
		for j := range c {
			c[j] = t.base[j] + t.factor[j]*t.rowSums[i]
		}
		for word := range t.words {
			x := t.x[(i*t.words+word)*wordBytes:][:wordBytes]
			codes := (*[panelRows * wordBytes]int8)(raw.As[int8](t.codes[word*panelRows*wordBytes:]))
			x0, x1, x2, x3 := int32(x[0]), int32(x[1]), int32(x[2]), int32(x[3])
			for j := range c {
				w := codes[j*wordBytes:][:wordBytes]
				c[j] += x0*int32(w[0]) + x1*int32(w[1]) + x2*int32(w[2]) + x3*int32(w[3])
			}
		}
	}
}
