package share

import (
	"testing"

	"github.com/kiln/kiln/internal/nv/nvrtc"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// The real compiler, which needs no GPU, takes the kernel in every type.
func TestKernelCompiles(t *testing.T) {
	_, err := nvrtc.Load()
	testenv.Need(t, "nvrtc", err)
	for d := range cTypes {
		for _, sm := range []int{75, 80, 89, 90, 120} {
			if sm == 120 && nvrtc.Supports(sm) != nil { // before NVRTC 12.8
				continue
			}
			source := nvrtc.Source{Code: rule{d, sm == 75}.source(), SM: sm, Kernels: []string{"exchange"}}
			if _, err := nvrtc.Cached(source); err != nil {
				t.Errorf("%v for sm_%d: %v", d, sm, err)
			}
		}
	}
}
