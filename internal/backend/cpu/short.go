package cpu

import (
	"math"

	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/raw"
)

// A tile's lines are often one pixel's channels: so short that a call for each would cost more than the moving.
// The code here takes whole tiles of such lines, in chunks that need no call.
const (
	chunk     = 8
	shortLine = 128
)

// shortLines returns the starts and the length of the tile's lines if they are short, whole chunks, and otherwise 0.
func (a *access) shortLines(w *worker) (lines []int, offset, length int) {
	if p := a.pattern; p.fits(w) {
		return p.lines, p.offset + p.shift(w), p.length
	}
	lines, runs := a.plan(w)
	length = runs[0].count
	switch {
	case length > shortLine || length%chunk != 0:
		return nil, 0, 0
	case len(runs) == 1:
		return lines, runs[0].offset, length
	case len(lines) > 1 || runs[1].count != length || runs[len(runs)-1].count != length:
		return nil, 0, 0
	}
	offset, lines = lines[0], lines[:0] // one line of equal runs is as good as a line for each
	for _, r := range runs {
		lines = append(lines, r.offset)
	}
	w.offsets = lines
	return lines, offset, length
}

func gatherBytes(dst, src []uint8, lines []int, offset, length int) {
	for _, line := range lines {
		from, to := src[line+offset:][:length], dst[:length]
		for len(from) >= 4*chunk && len(to) >= 4*chunk {
			x := [4 * chunk]uint8(from) // a direct copy would call memmove, to allow for overlap
			*(*[4 * chunk]uint8)(to) = x
			from, to = from[4*chunk:], to[4*chunk:]
		}
		for len(from) >= chunk && len(to) >= chunk {
			x := [chunk]uint8(from)
			*(*[chunk]uint8)(to) = x
			from, to = from[chunk:], to[chunk:]
		}
		dst = dst[length:]
	}
}

// shortLoad returns an op that loads short contiguous lines into floats, and otherwise runs the general one.
func (a *access) shortLoad(in *loop.Instr, id int, general op) op {
	d, storage := in.Buffer.DType, in.Buffer.Storage
	if !a.mayBeShort(1) || in.Args != nil || classOf(in.DType) != floats || d != ir.F32 && d.Size() != 1 {
		return general
	}
	return func(w *worker) {
		lines, offset, length := a.shortLines(w)
		switch {
		case length == 0:
			general(w)
		case d == ir.F32:
			simd.GatherLines(w.target(id).f, raw.As[float32](w.memory.of(storage)), lines, offset, length)
		default:
			bytes := raw.Bytes(w.addresses)[:len(lines)*length]
			gatherBytes(bytes, w.memory.of(storage), lines, offset, length)
			if d == ir.I8 {
				simd.FromInt8(w.target(id).f, raw.As[int8](bytes))
			} else {
				simd.FromUint8(w.target(id).f, bytes)
			}
		}
	}
}

// shortPositions is like shortLoad, for positions as floats that are the same along each line.
func (a *access) shortPositions(id int, general op) op {
	if !a.mayBeShort(0) {
		return general
	}
	return func(w *worker) {
		lines, offset, length := a.shortLines(w)
		if length == 0 {
			general(w)
			return
		}
		pairs := raw.As[int64](raw.Bytes(w.target(id).f))
		for _, line := range lines {
			pair := int64(math.Float32bits(float32(line+offset))) * (1<<32 + 1)
			for end := len(pairs) - length/2; len(pairs) > end; pairs = pairs[chunk/2:] {
				pairs[3], pairs[2], pairs[1], pairs[0] = pair, pair, pair, pair
			}
		}
	}
}

// mayBeShort reports whether the lines have the given step, are not long, and do not simply follow each other.
func (a *access) mayBeShort(step int) bool {
	width := a.fast.dims[len(a.fast.dims)-1]
	broken := len(a.fast.dims) > 1 || a.level == perPoint && (len(a.slow.dims) > 1 || a.slow.step() != width*step)
	return broken && (a.terms == nil || a.lineTerms) && a.fast.step() == step && width <= shortLine && width%chunk == 0
}
