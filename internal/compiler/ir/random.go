package ir

import (
	"math"
	"math/bits"
)

// Uniform returns float32 values in [0, 1). They are a pure function of two int64 scalars, a stream and each
// element's row-major index, so every back end gives the same ones and a kernel can make them again for free.
func Uniform(seed, step *Node, stream int, shape Shape) *Node {
	return seed.b.source(OpRandom, F32, shape, stream, seed, step)
}

// Normal returns float32 values of mean 0 and variance 1. It uses stream and stream+1.
func Normal(seed, step *Node, stream int, shape Shape) *Node {
	radius := Uniform(seed, step, stream, shape).Neg().Shift(1).Log().Scale(-2).Unary(OpSqrt)
	return radius.Mul(Uniform(seed, step, stream+1, shape).Scale(2 * math.Pi).Unary(OpCos))
}

// Philox returns the uniform values at indexes 4*block to 4*block+3, by the Philox-4x32-10 generator of Salmon,
// Moraes, Dror and Shaw (2011).
func Philox(seed, step int64, stream int, block int64) [4]float32 {
	words := philox(
		[4]uint32{uint32(block), uint32(block>>32) ^ uint32(stream)<<12, uint32(step), uint32(step >> 32)},
		uint32(seed), uint32(seed>>32))
	var out [4]float32
	for i, w := range words {
		out[i] = float32(w>>8) * 0x1p-24
	}
	return out
}

func philox(c [4]uint32, k0, k1 uint32) [4]uint32 {
	c0, c1, c2, c3 := c[0], c[1], c[2], c[3]
	for range 10 {
		hi0, lo0 := bits.Mul32(0xD2511F53, c0)
		hi1, lo1 := bits.Mul32(0xCD9E8D57, c2)
		c0, c1, c2, c3 = hi1^c1^k0, lo1, hi0^c3^k1, lo0
		k0, k1 = k0+0x9E3779B9, k1+0xBB67AE85
	}
	return [4]uint32{c0, c1, c2, c3}
}
