package nvml

import (
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/nvtest"
)

func TestHeader(t *testing.T) {
	var m memory
	nvtest.ABI{
		Header:    "nvml.h",
		Functions: procs.Names(),
		Values: map[string]any{
			"NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE": versionBufferSize,
			"sizeof(nvmlMemory_t)":                   unsafe.Sizeof(m),
			"offsetof(nvmlMemory_t, total)":          unsafe.Offsetof(m.total),
			"offsetof(nvmlMemory_t, free)":           unsafe.Offsetof(m.free),
		},
	}.Check(t)
}
