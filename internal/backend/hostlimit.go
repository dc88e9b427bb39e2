package backend

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/kiln/kiln/cuda"
)

// CheckHostMemory refuses what cannot fit, since Go cannot recover from an allocation that fails.
func CheckHostMemory(bytes int64) error {
	if limit := hostLimit(); bytes > limit {
		const format = "%w: this needs %d MiB, and the machine has %d MiB; use a smaller batch or model"
		return fmt.Errorf(format, cuda.ErrOutOfMemory, bytes>>20, limit>>20)
	}
	return nil
}

// hostLimit is the memory of the machine, or of the container or job if that is less. It is 1 TiB where neither can
// be read.
var hostLimit = sync.OnceValue(func() int64 {
	limit := uint64(0)
	for _, provider := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if bytes, err := provider(); err == nil && (limit == 0 || bytes < limit) {
			limit = bytes
		}
	}
	return int64(min(cmp.Or(limit, 1<<40), math.MaxInt64))
})
