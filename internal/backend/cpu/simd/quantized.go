package simd

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/kiln/kiln/internal/half"
	"github.com/kiln/kiln/internal/raw"
)

const (
	// panelRows is how many rows of a quantized matrix are stored together.
	panelRows = 32
	// blockLength is how many activations share a scale.
	blockLength = 32
	// wordBytes is how many bytes of one row lie side by side.
	wordBytes = 4
)

// Quantized is a matrix of 8-bit or 4-bit integers with a scale for each Group neighbours in a row, laid out as
// ir.Quantized defines. Group is 32 or 64, and divides Cols.
type Quantized struct {
	Rows, Cols, Bits, Group int
	Codes                   []byte
	Scales                  []byte // of float16s
	WideScales              bool   // or of float32s
}

func (q *Quantized) scaleSize() int {
	if q.WideScales {
		return 4
	}
	return 2
}

// scaleAt returns one of some scales, of either size.
func scaleAt(scales []byte, i, size int) float32 {
	if size == 4 {
		return raw.As[float32](scales)[i]
	}
	return half.FromF16(raw.As[uint16](scales)[i])
}

// zero is the code that stands for 0.
func (q *Quantized) zero() int { return 1 << (q.Bits - 1) }

// panel returns the codes and the scales of the panel that starts at a row.
func (q *Quantized) panel(row int) (codes, scales []byte) {
	if q.Bits != 4 && q.Bits != 8 || q.Group != blockLength && q.Group != 2*blockLength || q.Cols%q.Group != 0 {
		panic(fmt.Sprintf("simd: rows of %d cannot be in %d bits and groups of %d", q.Cols, q.Bits, q.Group))
	}
	bytes, scaleBytes := q.Cols*q.Bits/8, q.Cols/q.Group*q.scaleSize()
	return first(q.Codes[row*bytes:], panelRows*bytes), first(q.Scales[row*scaleBytes:], panelRows*scaleBytes)
}

// An activationBlock is neighbours in a row of the left operand, rounded to 8 bits.
type activationBlock struct {
	codes [blockLength]int8
	scale float32
	// correction is what to add to a dot product with the weights' codes, since those are offset by their zero.
	correction int32
}

// A quantizedTile is the argument of a kernel that multiplies rows of activations by one panel, into panelRows
// columns of c. The assembly finds its fields by name and checks nothing.
type quantizedTile struct {
	x                 []activationBlock
	codes, scales     []byte
	c                 []float32
	rows, blocks, ldc int
	groupShift        int // a block's group is its number shifted right by this
	scaleBytes        int // of one group of each row
}

// quantizedKernels holds one level's kernels for quantized matrices. Each result of a product is computed in the same
// way wherever it lies in the tile.
type quantizedKernels struct {
	multiply8, multiply4 func(*quantizedTile)
	multiplyIntegers     func(*integerTile)
	quantizeActivations  func(dst []activationBlock, x []float32, zero int)
	roundGroup           func(codes []int32, x, scales, errors []float32, zero float32)
}

// QuantizedGEMM describes C = A*Wᵀ, where A is M by W.Cols and C is M by W.Rows, both row-major and dense. A is
// rounded to 8 bits, with a scale for each 32 neighbours in a row. No size is zero.
type QuantizedGEMM struct {
	M    int
	A, C []float32
	W    Quantized
	// Finish is as in [GEMM].
	Finish func(worker, row, rows, col, cols int)
}

// QuantizedGEMM computes the product g. A row's result depends neither on the other rows nor on the number of threads.
func (p *Pool) QuantizedGEMM(g *QuantizedGEMM) {
	const (
		roundedTogether = 1 << 14 // activations
		tasksPerThread  = 4
		bandUnit        = 2 * stripRows // a multiple of every level's strip
	)
	n, k, blocks := g.W.Rows, g.W.Cols, g.W.Cols/blockLength
	a, c := first(g.A, g.M*k), first(g.C, g.M*n)
	if cap(p.activations) < g.M*blocks {
		p.activations = make([]activationBlock, g.M*blocks)
	}
	parts := divide(len(a), ceilDiv(len(a), roundedTogether), blockLength)
	p.For(parts.count, func(_, i int) {
		start, size := parts.part(i)
		active.quantizeActivations(p.activations[start/blockLength:][:size/blockLength], a[start:], g.W.zero())
	})

	// A band of activations stays in the second-level cache while panels pass by, and so does a task's block of C.
	bandBytes := g.M * blocks * int(unsafe.Sizeof(activationBlock{}))
	rows := divide(g.M, max(ceilDiv(bandBytes, 2*cacheFloats), ceilDiv(g.M, 256)), bandUnit)
	tasks := min(ceilDiv(tasksPerThread*p.Threads(), rows.count), ceilDiv(g.M*n*k, smallTask))
	cols := divide(n, max(tasks, ceilDiv(n*rows.size, cacheFloats/4)), panelRows)
	p.For(rows.count*cols.count, func(worker, i int) {
		row, height := rows.part(i / cols.count)
		col, width := cols.part(i % cols.count)
		for j := col; j < col+width; j += panelRows {
			p.spaces[worker].multiplyPanel(&g.W, j, p.activations[row*blocks:][:height*blocks], c[row*n+j:])
		}
		if g.Finish != nil {
			g.Finish(worker, row, height, col, width)
		}
	})
}

// multiplyPanel computes the columns of C that come from the panel that starts at a row of q.
func (w *workspace) multiplyPanel(q *Quantized, row int, x []activationBlock, c []float32) {
	t, blocks := &w.quantizedTile, q.Cols/blockLength
	*t = quantizedTile{x: x, c: c, rows: len(x) / blocks, blocks: blocks, ldc: q.Rows}
	t.codes, t.scales = q.panel(row)
	t.groupShift, t.scaleBytes = q.Group/blockLength-1, panelRows*q.scaleSize()
	ragged := q.Rows-row < panelRows
	if ragged {
		w.edge = grow(w.edge, t.rows*panelRows)
		t.c, t.ldc = w.edge, panelRows
	}
	if q.Bits == 8 {
		active.multiply8(t)
	} else {
		active.multiply4(t)
	}
	if ragged {
		active.copyRows(c, q.Rows, w.edge, panelRows, t.rows, q.Rows-row)
	}
	*t = quantizedTile{}
}

// QuantizedBackward computes dx = dy*W, where dy is m by W.Rows and dx is m by W.Cols, both row-major and dense. It
// widens W a block at a time, and does not round dy. The result does not depend on the number of threads.
func (p *Pool) QuantizedBackward(q *Quantized, m int, dx, dy []float32) {
	const height, width = 8 * panelRows, 2 * blockLength
	p.For(ceilDiv(q.Cols, width), func(worker, i int) {
		w, col := &p.spaces[worker], i*width
		w.widened = grow(w.widened, height*width)
		g := GEMM{M: m, N: min(width, q.Cols-col), Alpha: 1, B: Matrix{w.widened, width, 1}, C: dx[col:], LDC: q.Cols}
		for row := 0; row < q.Rows; row += height {
			g.K, g.A = min(height, q.Rows-row), Matrix{dy[row:], q.Rows, 1}
			for r := 0; r < g.K; r += panelRows {
				for c := 0; c < g.N; c += blockLength {
					q.widenBlock(w.widened[r*width+c:], width, row+r, col+c)
				}
			}
			p.GEMMOn(worker, &g)
			g.Beta = 1
		}
	})
}

// widenBlock writes out blockLength elements, from a column on, of each row of the panel that starts at a row.
func (q *Quantized) widenBlock(dst []float32, ld, row, col int) {
	codes, scales := q.panel(row)
	codes = codes[col*q.Bits/8*panelRows:]
	var bytes [blockLength]byte
	for j := range panelRows {
		for step := range blockLength * q.Bits / 8 / wordBytes {
			word := binary.LittleEndian.Uint32(codes[(step*panelRows+j)*wordBytes:])
			if q.Bits == 8 {
				binary.LittleEndian.PutUint32(bytes[step*wordBytes:], word)
			} else {
				binary.LittleEndian.PutUint64(bytes[2*step*wordBytes:], (uint64(word)|uint64(word>>4)<<32)&lowHalves)
			}
		}
		out, scale, zero := dst[j*ld:][:blockLength], scaleAt(scales, col/q.Group*panelRows+j, q.scaleSize()), q.zero()
		for k, code := range &bytes {
			out[k] = float32(int(code)-zero) * scale
		}
	}
}

// lowHalves selects the low four bits of each byte.
const lowHalves = 0x0f0f0f0f0f0f0f0f
