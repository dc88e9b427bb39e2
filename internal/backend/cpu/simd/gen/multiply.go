package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	stripRows     = 6  // Rows of a register tile.
	stepsPerAhead = 8  // Steps of depth between two entries of tile.ahead.
	cursorBytes   = 16 // The size of one of those entries.
	lineBytes     = 64
)

func (e *emitter) productKernels() {
	e.multiply("multiply", false)
	e.dots(f32)
	e.packPanels("packPanels", e.vectors*e.lanes)
}

// A tileEmitter emits the kernel that multiplyGo or multiplyPairsGo defines. It needs every register, so it assigns
// them itself.
type tileEmitter struct {
	*emitter
	paired                             bool // whether a step takes two values of depth
	t                                  gpr  // the tile
	aRows                              [stripRows]gpr
	aOffset, aDepth, b, bDepth, n, tmp reg.GPPhysical
	mask                               op // the lanes of a row's last vector

	rowsLeft, colsLeft, aStrip, bPanel, cStrip, cTile, aheadEnd mem
}

func (e *emitter) multiply(name string, paired bool) {
	e.function(name, "(t *tile)")
	m := tileEmitter{
		emitter: e,
		paired:  paired,
		t:       e.Load(e.Param("t"), reg.RDI),
		aRows:   [...]gpr{reg.R8, reg.R9, reg.R10, reg.R11, reg.R12, reg.R13},
		aOffset: reg.RSI, aDepth: reg.R14, b: reg.RBX, bDepth: reg.RDX, n: reg.RCX, tmp: reg.RAX,
	}
	for _, local := range []*mem{&m.rowsLeft, &m.colsLeft, &m.aStrip, &m.bPanel, &m.cStrip, &m.cTile, &m.aheadEnd} {
		*local = e.AllocLocal(8)
	}
	restore := e.flushDenormals(m.tmp)

	e.MOVQ(m.field("cols"), m.n)
	e.DECQ(m.n)
	e.ANDQ(imm(e.lanes-1), m.n)
	e.INCQ(m.n)
	m.mask = e.laneMask(m.n, m.tmp, e.fixed((stripRows+1)*e.vectors+1))

	m.loadStride("aDepth", m.aDepth)
	m.loadStride("bDepth", m.bDepth)
	m.move(m.field("rows"), m.rowsLeft)
	m.move(m.field("a"), m.aStrip)
	m.move(m.field("c"), m.cStrip)
	e.IMUL3Q(imm(cursorBytes), m.field("aheads"), m.tmp)
	e.LEAQ(m.field("ahead"), m.n)
	e.LEAQ(indexed(m.n, m.tmp, 1), m.tmp)
	e.MOVQ(m.tmp, m.aheadEnd)

	next := e.newLabel("strip")
	e.place(next)
	m.strip()
	m.loadStride("aStrip", m.tmp)
	e.ADDQ(m.tmp, m.aStrip)
	e.IMUL3Q(imm(4*stripRows), m.field("ldc"), m.tmp)
	e.ADDQ(m.tmp, m.cStrip)
	e.SUBQ(imm(stripRows), m.rowsLeft)
	e.JG(next)

	restore()
	e.ret()
}

func (m *tileEmitter) field(name string) mem { return field(m.t, "tile_"+name) }

func (m *tileEmitter) loadStride(name string, to gpr) {
	m.MOVQ(m.field(name), to)
	m.SHLQ(operand.U8(2), to)
}

func (m *tileEmitter) move(from, to mem) {
	m.MOVQ(from, m.tmp)
	m.MOVQ(m.tmp, to)
}

// The vector registers hold the sums, then a row of B, then one value of A, then the mask.
func (m *tileEmitter) sum(row, v int) vec { return m.fixed(row*m.vectors + v) }
func (m *tileEmitter) bVector(v int) vec  { return m.sum(stripRows, v) }
func (m *tileEmitter) aValue() vec        { return m.sum(stripRows+1, 0) }

// A shape is one variant of the register tile.
type shape struct {
	rows, vectors int
	lastMask      op // nil unless the tile is at the right edge
}

func (s shape) mask(v int) op {
	if v == s.vectors-1 {
		return s.lastMask
	}
	return nil
}

// strip emits one strip of C, left to right.
func (m *tileEmitter) strip() {
	m.loadStride("aRow", m.tmp)
	m.MOVQ(m.aStrip, m.aRows[0])
	for i := 1; i < stripRows; i++ {
		m.LEAQ(indexed(m.aRows[i-1], m.tmp, 1), m.aRows[i])
	}
	m.move(m.field("cols"), m.colsLeft)
	m.move(m.field("b"), m.bPanel)
	m.move(m.cStrip, m.cTile)
	m.switchCeil(m.rowsLeft, 1, stripRows, func(rows int) {
		m.countDown(m.colsLeft, m.vectors*m.lanes, func() {
			m.tile(shape{rows, m.vectors, nil})
			m.loadStride("bPanel", m.tmp)
			m.ADDQ(m.tmp, m.bPanel)
			m.ADDQ(imm(m.vectors*m.width()), m.cTile)
		})
		m.ifAbove(m.colsLeft, 0, func() {
			m.switchCeil(m.colsLeft, m.lanes, m.vectors, func(vectors int) { m.tile(shape{rows, vectors, m.mask}) })
		}, nil)
	})
}

func (m *tileEmitter) tile(s shape) {
	for i := range s.rows {
		for v := range s.vectors {
			m.VXORPS(m.sum(i, v), m.sum(i, v), m.sum(i, v))
		}
	}
	m.XORQ(m.aOffset, m.aOffset)
	m.MOVQ(m.bPanel, m.b)
	if s.rows == stripRows && s.lastMask == nil {
		m.stepsLookingAhead(s)
	} else {
		m.MOVQ(m.field("depth"), m.n)
	}
	if m.paired {
		m.INCQ(m.n)
		m.SHRQ(operand.U8(1), m.n)
	}
	if s.rows == stripRows || s.lastMask == nil {
		m.countDown(m.n, 4, func() { m.steps(s, 4) })
	}
	m.countDown(m.n, 1, func() { m.steps(s, 1) })
	m.writeBack(s)
}

// stepsLookingAhead emits the first steps of a tile, with the prefetches spread among them so that they never fill
// the queue of misses. It leaves the depth that remains in n.
func (m *tileEmitter) stepsLookingAhead(s shape) {
	m.ifAbove(m.field("aheads"), 0, func() {
		entry, loop := m.n, m.newLabel("ahead")
		m.LEAQ(m.field("ahead"), entry)
		m.place(loop)
		m.MOVQ(field(entry, "cursor_address"), m.tmp)
		for offset := 0; offset < m.vectors*m.width(); offset += lineBytes {
			m.PREFETCHT1(at(m.tmp, offset))
		}
		m.ADDQ(field(entry, "cursor_step"), m.tmp)
		m.MOVQ(m.tmp, field(entry, "cursor_address"))
		if m.paired {
			m.steps(s, stepsPerAhead/2)
		} else {
			m.steps(s, stepsPerAhead)
		}
		m.ADDQ(imm(cursorBytes), entry)
		m.CMPQ(entry, m.aheadEnd)
		m.JB(loop)
	}, nil)
	m.IMUL3Q(imm(-stepsPerAhead), m.field("aheads"), m.n)
	m.ADDQ(m.field("depth"), m.n)
}

// steps adds count outer products to the sums.
func (m *tileEmitter) steps(s shape, count int) {
	for range count {
		for v := range s.vectors {
			m.load(at(m.b, v*m.width()), s.mask(v), m.bVector(v))
		}
		for i := range s.rows {
			m.VBROADCASTSS(indexed(m.aRows[i], m.aOffset, 1), m.aValue())
			for v := range s.vectors {
				if m.paired {
					m.dotPairs(m.bVector(v), m.aValue(), m.sum(i, v))
				} else {
					m.VFMADD231PS(m.bVector(v), m.aValue(), m.sum(i, v))
				}
			}
			// B streams from the second-level cache, with AVX-512 faster than the hardware fetches it unasked.
			if m.isa == avx512 && s.rows == stripRows && i < s.vectors {
				m.PREFETCHT0(indexed(m.b, m.bDepth, 4).Offset(i * lineBytes))
			}
		}
		m.ADDQ(m.bDepth, m.b)
		m.ADDQ(m.aDepth, m.aOffset)
	}
}

// writeBack emits C = alpha*sums + beta*C.
func (m *tileEmitter) writeBack(s shape) {
	alpha, beta, old, c, ldc := m.bVector(0), m.bVector(1), m.aValue(), m.b, m.n
	rows := func(readC bool) {
		for i := range s.rows {
			for v := range s.vectors {
				sum, place := m.sum(i, v), at(c, v*m.width())
				m.VMULPS(alpha, sum, sum)
				if readC {
					m.VFMADD231PS(m.load(place, s.mask(v), old), beta, sum)
				}
				m.store(sum, s.mask(v), place)
			}
			m.ADDQ(ldc, c)
		}
	}
	m.VBROADCASTSS(m.field("alpha"), alpha)
	m.VBROADCASTSS(m.field("beta"), beta)
	m.MOVQ(m.cTile, c)
	m.loadStride("ldc", ldc)
	m.ifNonzero(m.field("beta"), m.tmp, func() { rows(true) }, func() { rows(false) })
}

// ifNonzero branches on whether the float32 at x differs from both zeros.
func (e *emitter) ifNonzero(x mem, scratch reg.GP, then, otherwise func()) {
	e.MOVL(x, scratch.As32())
	e.ADDL(scratch.As32(), scratch.As32()) // Drops the sign.
	e.ifAbove(scratch.As64(), 0, then, otherwise)
}
