// Package raw views one block of host memory as bytes or as numbers, without copying.
package raw

import "unsafe"

// Element is a type that holds no pointers.
type Element interface {
	bool | uint8 | int8 | uint16 | int16 | int32 | int64 | int | float32 | float64
}

// Bytes returns the memory of s.
func Bytes[T Element](s []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

// As returns the whole elements in b, which must be aligned for T.
func As[T Element](b []byte) []T {
	var zero T
	n := len(b) / int(unsafe.Sizeof(zero))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}

// Make returns n zero bytes that are aligned for any element, and to a cache line if there are many.
func Make(n int) []byte {
	const line = 64
	if n < 4*line {
		return Bytes(make([]int64, (n+7)/8))[:n]
	}
	b := make([]byte, n+line)
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % line)
	return b[skip : skip+n : skip+n]
}

// Overlap reports whether a and b share memory.
func Overlap(a, b []byte) bool {
	p, q := uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return len(a) > 0 && len(b) > 0 && p < q+uintptr(len(b)) && q < p+uintptr(len(a))
}
