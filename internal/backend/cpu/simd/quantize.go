package simd

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/kiln/kiln/internal/raw"
)

// A group's scale is its element of greatest magnitude over one of these: whichever gives the least squared error.
// The first is plain rounding's. A wider search lowers that error further, but clips the greatest weights, and models
// predict worse for it.
var (
	divisors8 = []float32{-127, -128}
	divisors4 = []float32{-8, -7.6, -7.8, -8.2, -8.4}
)

// SetRows quantizes count rows of cols values, and stores them from a row on, which is the first of a panel. It pads
// with zeros to whole panels and to q.Cols. Calls for different panels may run side by side. The scales are float16.
func (q *Quantized) SetRows(row, count int, src []float32, cols int) error {
	z := quantizer{Quantized: q, codes: make([]int32, q.Group*panelRows), spare: Alloc(q.Group * panelRows / 2)}
	columns := Alloc(q.Group * panelRows)
	for done := 0; done < count; done += panelRows {
		n := min(panelRows, count-done)
		codes, scales := q.panel(row + done)
		for k := 0; k < q.Cols; k += q.Group {
			if n < panelRows || k+q.Group > cols {
				clear(columns)
			}
			Transpose(columns, panelRows, src[done*cols+k:], cols, n, min(q.Group, cols-k))
			lane, ok := z.findExtremes(columns)
			if !ok {
				return fmt.Errorf("row %d holds %v, which cannot be quantized", row+done+lane, z.extremes[lane])
			}
			z.round(columns, raw.As[uint16](scales)[k/q.Group*panelRows:][:panelRows])
			z.pack(codes[k*q.Bits/8*panelRows:])
		}
	}
	return nil
}

// A quantizer works on one group of each row of a panel, as [group, panelRows].
type quantizer struct {
	*Quantized
	codes []int32
	spare []float32

	extremes, scales, errors, leastErrors [panelRows]float32
	halves                                [panelRows]uint16
}

// fold combines each row's elements, and returns the results, which last until the next call.
func (z *quantizer) fold(x []float32, combine func(dst, a, b []float32)) []float32 {
	for n := len(x) / 2; n >= panelRows; n /= 2 {
		combine(z.spare[:n], x[:n], x[n:])
		x = z.spare[:n]
	}
	return x
}

// findExtremes finds each row's element of greatest magnitude. It stops at a row for which no scale would do.
func (z *quantizer) findExtremes(x []float32) (lane int, ok bool) {
	const greatestF16 = 65504
	copy(z.extremes[:], z.fold(x, Max))
	for j, least := range z.fold(x, Min) {
		if -least > z.extremes[j] {
			z.extremes[j] = least
		}
		if !(math.Abs(float64(z.extremes[j])) <= greatestF16*float64(z.zero()-1)) {
			return j, false
		}
	}
	return 0, true
}

// round chooses the scales, and leaves the codes that go with them.
func (z *quantizer) round(x []float32, best []uint16) {
	divisors := divisors8
	if z.Bits == 4 {
		divisors = divisors4
	}
	roundWith := func(halves []uint16) {
		FromF16(z.scales[:], halves)
		active.roundGroup(z.codes, x, z.scales[:], z.errors[:], float32(z.zero()))
	}
	for i, divisor := range divisors {
		Fill(z.scales[:], divisor)
		Div(z.scales[:], z.extremes[:], z.scales[:])
		ToF16(z.halves[:], z.scales[:])
		roundWith(z.halves[:])
		for j, sum := range z.errors {
			if i == 0 || sum < z.leastErrors[j] {
				best[j], z.leastErrors[j] = z.halves[j], sum
			}
		}
	}
	roundWith(best)
}

func (z *quantizer) pack(dst []byte) {
	perWord := 8 * wordBytes / z.Bits
	for k := 0; k < z.Group; k += perWord {
		c, words := (*[wordBytes * panelRows]int32)(z.codes[k*panelRows:]), (*[panelRows * wordBytes]byte)(dst)
		if z.Bits == 4 {
			for j, high := range z.codes[(k+wordBytes)*panelRows:][:len(c)] {
				c[j] |= high << 4
			}
		}
		for j := range panelRows {
			word := c[j] | c[panelRows+j]<<8 | c[2*panelRows+j]<<16 | c[3*panelRows+j]<<24
			binary.LittleEndian.PutUint32(words[j*wordBytes:], uint32(word))
		}
		dst = dst[len(words):]
	}
}
