package simd

import "unsafe"

// lineFloats is how many values fill a cache line.
const lineFloats = 16

// A workspace is the memory that one worker keeps between calls.
type workspace struct {
	worker           int
	tile             tile
	packedA, packedB []float32
	widened          []float32 // a piece of a 16-bit or quantized B
	spreads          [2]spread
	edge             []float32 // squares that reach outside their image, or a ragged panel's results
	segments         []segment
	product          product
	attention        attentionSpace
	queryBlock       queryBlock
	quantizedTile    quantizedTile
	integers         integerSpace
	described        GEMM
	_                [cacheLine]byte
}

// grow returns n values that start on a cache line, reusing buf if it is large enough. Their contents are arbitrary.
func grow(buf []float32, n int) []float32 {
	if n <= cap(buf) {
		return buf[:n]
	}
	return Alloc(n)
}

func address[T any](data []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }

// Alloc returns n zeros that start on a cache line. On Linux it asks for huge pages for a large array, which makes
// strided access to it faster. The garbage collector owns the memory.
func Alloc(n int) []float32 {
	const hugeFloats = 2 << 20 / 4
	align := lineFloats
	if n >= 2*hugeFloats {
		align = hugeFloats
	}
	buf := make([]float32, n+align-1)
	buf = buf[-address(buf)/4%uintptr(align):][:n:n]
	if align == hugeFloats {
		adviseHugePages(unsafe.Slice((*byte)(unsafe.Pointer(&buf[0])), 4*n))
	}
	return buf
}
