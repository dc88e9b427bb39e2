package simd

import "testing"

func TestAlloc(t *testing.T) {
	for _, n := range []int{1, 17, 1000, 1<<20 + 1} {
		buf := Alloc(n)
		if len(buf) != n || cap(buf) != n || address(buf)%64 != 0 || MinOf(buf) != 0 || MaxOf(buf) != 0 {
			t.Errorf("Alloc(%d) has length %d, capacity %d and address %#x, or is not zero",
				n, len(buf), cap(buf), address(buf))
		}
	}
}
