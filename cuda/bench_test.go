package cuda_test

import (
	"testing"

	"github.com/kiln/kiln/cuda"
)

// repeat times op, and the wait for what it queued.
func repeat(b *testing.B, s *cuda.Stream, op func() error) {
	b.Helper()
	ok(b, op(), s.Wait(b.Context()))
	b.ReportAllocs()
	b.ResetTimer()
	for range b.N {
		if err := op(); err != nil {
			b.Fatal(err)
		}
	}
	ok(b, s.Wait(b.Context()))
	b.StopTimer()
}

func BenchmarkLaunch(b *testing.B) {
	s := open(b).Stream()
	x, y := floats(b, s, 16), floats(b, s, 16)
	repeat(b, s, func() error { return add(s, 2, x, y) })
}

func BenchmarkGraphLaunch(b *testing.B) {
	c := open(b)
	s := c.Stream()
	x, y := floats(b, s, 16), floats(b, s, 16)
	g := must(c.Capture(func(s *cuda.Stream) error { return add(s, 2, x, y) }))(b)
	repeat(b, s, func() error { return g.Launch(s) })
}

func BenchmarkDo(b *testing.B) {
	s := open(b).Stream()
	repeat(b, s, func() error { return s.Do(func(*cuda.Raw) error { return nil }) })
}

// A buffer is zeroed at its first use, so the second case adds what that costs.
func BenchmarkAllocFree(b *testing.B) {
	for _, name := range []string{"unused", "zeroed"} {
		b.Run(name, func(b *testing.B) {
			s := open(b).Stream()
			repeat(b, s, func() error {
				x, err := cuda.Alloc[float32](s, 1024)
				if err == nil && name == "zeroed" {
					err = x.Zero(s)
				}
				if err != nil {
					return err
				}
				return x.Free()
			})
		})
	}
}

func BenchmarkCopy(b *testing.B) {
	const n = 16 << 20
	c := open(b)
	s := c.Stream()
	device, pinned, slice := floats(b, s, n), must(cuda.AllocPinned[float32](c, n))(b), ramp(n)
	for _, tc := range []struct {
		name string
		copy func() error
	}{
		{"pinned to device", func() error { return device.CopyFrom(s, pinned) }},
		{"device to pinned", func() error { return pinned.CopyFrom(s, device) }},
		{"slice to device", func() error { return device.Write(b.Context(), s, slice) }},
		{"device to slice", func() error { return device.Read(b.Context(), s, slice) }},
	} {
		b.Run(tc.name, func(b *testing.B) {
			b.SetBytes(4 * n)
			repeat(b, s, tc.copy)
		})
	}
}
