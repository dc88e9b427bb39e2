package simd

import (
	"os"
	"slices"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/raw"
	"golang.org/x/sys/unix"
)

// fenced returns memory that an unreadable page follows.
func fenced(t *testing.T) []float32 {
	const size = 1 << 18
	memory, err := unix.Mmap(-1, 0, size+os.Getpagesize(),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		err := unix.Munmap(memory)
		if err != nil {
			t.Error(err)
		}
	})
	err = unix.Mprotect(memory[size:], unix.PROT_NONE)
	if err != nil {
		t.Fatal(err)
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(&memory[0])), size/4)
}

// Guard values cannot show a read whose result is dropped. Here it would fault.
func TestKernelsReadNothingPastTheEnd(t *testing.T) {
	p, ones, out := newTestPool(t, 1), fenced(t), fenced(t)
	Fill(ones, 1)
	last := func(data []float32, n int) []float32 { return data[len(data)-n:] }
	halfOnes := Floats{BF16, raw.Bytes(fenced(t))}
	halfOnes.write(0, slices.Concat(ones, ones))
	eachLevel(t, func(t *testing.T) {
		for _, n := range lengths() {
			x, dst := last(ones, n), last(out, n)
			Add(dst, x, x)
			if Sum(dst) != float32(2*n) {
				t.Fatalf("wrong sums at length %d", n)
			}
		}
		for _, s := range [][3]int{{1, 301, 9}, {5, 3, 203}, {1, 320, 64}, {13, 9, 70}, {71, 141, 69}, {19, 67, 70}} {
			m, n, k := s[0], s[1], s[2]
			for i, orders := range []string{"NN", "NT", "TN", "TT", "NN", "NT", "NN", "NT", "TN", "TT"} {
				c := last(out, m*n)
				Fill(c, 1)
				g := GEMM{
					M: m, N: n, K: k, Alpha: 1, Beta: 1, C: c, LDC: n,
					A: dense(orders[0], last(ones, m*k), m, k), B: dense(orders[1], last(ones, k*n), k, n),
				}
				if i >= 4 {
					g.HalfB = Floats{BF16, halfOnes.Data[len(halfOnes.Data)-2*k*n:]}
					g.AIsBF16 = i >= 6
				}
				p.GEMM(&g)
				if MinOf(c) != float32(k+1) || MaxOf(c) != float32(k+1) {
					t.Fatalf("%s %v: results from %v to %v, want %d", orders, s, MinOf(c), MaxOf(c), k+1)
				}
			}
		}
	})
}
