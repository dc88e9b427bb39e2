// Package simd is the CPU back end's hot path: a pool of threads, and matrix products, convolutions, attention and
// vector primitives on float32. A product's weight may be in 16, 8 or 4 bits. On AMD's processors with
// AVX512_BF16, a product of two bfloat16 operands takes two terms at a time: see [GEMM.AIsBF16].
//
// Every kernel has a twin in plain Go that is always compiled. The best instruction set that the machine has is
// chosen at start-up, and the environment variable KILN_SIMD caps it: see [Level].
//
// # Aliasing
//
// A vector primitive takes its length from dst and panics if an input is shorter. dst may be exactly one of the
// inputs, but must not overlap them in any other way. The result of a product, a convolution or a transposition
// must not overlap its operands. Nothing keeps a slice after it returns.
//
// # Goroutines
//
// The vector primitives are safe from any goroutine. A [Pool] runs one call at a time, and the functions that it
// calls back must not use it, except that one called by [Pool.For] may call [Pool.GEMMOn].
package simd
