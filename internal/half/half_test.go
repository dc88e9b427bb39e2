package half

import (
	"math"
	"testing"
)

func TestEveryValueSurvivesAndTiesGoToEven(t *testing.T) {
	formats := map[string]struct {
		widen  func(uint16) float32
		narrow func(float32) uint16
		inf    uint16
	}{"bf16": {FromBF16, ToBF16, 0x7f80}, "f16": {FromF16, ToF16, 0x7c00}}
	for name, f := range formats {
		for h := range f.inf {
			if got := f.narrow(-f.widen(h)); got != h|0x8000 {
				t.Fatalf("%s: -%#x came back as %#x", name, h, got)
			}
			if h+1 == f.inf {
				break
			}
			tie := float32((float64(f.widen(h)) + float64(f.widen(h+1))) / 2)
			if got := f.narrow(tie); got != h+h&1 {
				t.Fatalf("%s: the tie above %#x gave %#x", name, h, got)
			}
		}
		if got := f.narrow(math.MaxFloat32); got != f.inf {
			t.Errorf("%s: overflow gave %#x", name, got)
		}
		if got := f.widen(f.narrow(float32(math.NaN()))); !math.IsNaN(float64(got)) {
			t.Errorf("%s: NaN came back as %v", name, got)
		}
	}
}
