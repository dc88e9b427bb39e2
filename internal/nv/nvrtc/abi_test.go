package nvrtc

import (
	"testing"

	"github.com/kiln/kiln/internal/nv/nvtest"
)

func TestHeader(t *testing.T) {
	nvtest.ABI{Header: "nvrtc.h", Functions: procs.Names()}.Check(t)
}
