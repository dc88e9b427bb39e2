package simd

import (
	"math"
)

var goQuantized = quantizedKernels{
	multiply8:           multiplyQuantizedGo(8),
	multiply4:           multiplyQuantizedGo(4),
	multiplyIntegers:    multiplyIntegersGo,
	quantizeActivations: quantizeActivationsGo,
	roundGroup:          roundGroupGo,
}

func multiplyQuantizedGo(bits int) func(*quantizedTile) {
	blockBytes := panelRows * blockLength * bits / 8
	return func(t *quantizedTile) {
		for i := range t.rows {
			c := t.c[i*t.ldc:][:panelRows]
			clear(c)
			for b := range t.blocks {
				x := &t.x[i*t.blocks+b]
				scales := t.scales[b>>t.groupShift*t.scaleBytes:]
				for j, dot := range blockDots(&x.codes, t.codes[b*blockBytes:], bits) {
					c[j] += float32(dot+x.correction) * scaleAt(scales, j, t.scaleBytes/panelRows) * x.scale
				}
			}
		}
	}
}

// blockDots returns the dot products of a block of activations with the codes of each row of a panel.
func blockDots(x *[blockLength]int8, codes []byte, bits int) (dots [panelRows]int32) {
	for k := 0; k < blockLength; k += wordBytes {
		step, shift, mask := k/wordBytes, 0, byte(0xff)
		if bits == 4 {
			step, shift, mask = step/2, step%2*4, 0xf
		}
		words := (*[panelRows * wordBytes]byte)(codes[step*panelRows*wordBytes:])
		x0, x1, x2, x3 := int32(x[k]), int32(x[k+1]), int32(x[k+2]), int32(x[k+3])
		for j := range dots {
			w := words[j*wordBytes:][:wordBytes]
			dots[j] += x0*int32(w[0]>>shift&mask) + x1*int32(w[1]>>shift&mask) +
				x2*int32(w[2]>>shift&mask) + x3*int32(w[3]>>shift&mask)
		}
	}
	return dots
}

// leastPeak stands for the magnitude of a block with none greater, so that its inverse is finite.
const leastPeak = 0x1p-100

// quantizeActivationsGo rounds blocks to codes from -127 to 127. A NaN or an infinity becomes its block's scale.
func quantizeActivationsGo(dst []activationBlock, x []float32, zero int) {
	for i := range dst {
		values, bits := x[i*blockLength:][:blockLength], math.Float32bits(leastPeak)
		for _, v := range values {
			bits = max(bits, math.Float32bits(v)&math.MaxInt32)
		}
		peak, sum := math.Float32frombits(bits), int32(0)
		inverse := 127 / peak
		for k, v := range values {
			code := int32(roundToEven(v * inverse))
			dst[i].codes[k], sum = int8(code), sum+code
		}
		dst[i].scale, dst[i].correction = peak/127, -int32(zero)*sum
	}
}

func roundToEven(x float32) float32 { return float32(math.RoundToEven(float64(x))) }

// roundGroupGo gives the nearest codes to x, which is a group of each row of a panel, as [group, panelRows]. It sets
// errors to each row's sum of squared errors.
func roundGroupGo(codes []int32, x, scales, errors []float32, zero float32) {
	for j := range panelRows {
		inverse, sum := 1/scales[j], float32(0)
		for i := j; i < len(codes); i += panelRows {
			level := roundToEven(x[i] * inverse)
			if !(level > -zero) {
				level = -zero
			} else if level > zero-1 {
				level = zero - 1
			}
			miss := x[i] - level*scales[j]
			codes[i], sum = int32(level+zero), sum+miss*miss
		}
		errors[j] = sum
	}
}
