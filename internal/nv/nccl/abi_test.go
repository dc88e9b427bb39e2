package nccl

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/nvtest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestHeader(t *testing.T) {
	// The header comes only with the library, which is large, so it is a need of its own.
	if !slices.ContainsFunc(filepath.SplitList(os.Getenv(nvtest.IncludeVar)), func(folder string) bool {
		_, err := os.Stat(filepath.Join(folder, "nccl.h"))
		return err == nil
	}) {
		testenv.Need(t, "nccl.h", errors.New("no folder in "+nvtest.IncludeVar+" has nccl.h"))
	}
	nvtest.ABI{
		Header:    "nccl.h",
		Functions: procs.Names(),
		Values: map[string]any{
			"ncclUint8": Uint8, "ncclInt32": Int32, "ncclInt64": Int64, "ncclFloat16": Float16, "ncclFloat32": Float32,
			"ncclFloat64": Float64, "ncclBfloat16": BFloat16, "ncclSum": Sum, "ncclMax": Max, "ncclMin": Min,
			"ncclSuccess": 0, "ncclInProgress": statusInProgress, "sizeof(ncclUniqueId)": unsafe.Sizeof(ID{}),
		},
	}.Check(t)
}
