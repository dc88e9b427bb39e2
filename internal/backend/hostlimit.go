package backend

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

// CheckHostMemory refuses what cannot fit, since Go cannot recover from an allocation that fails.
func CheckHostMemory(bytes int64) error {
	if limit := hostLimit(); bytes > limit {
		return fmt.Errorf("out of memory: this needs %d MiB, and the machine has %d MiB; use a smaller batch or model",
			bytes>>20, limit>>20)
	}
	return nil
}

// hostLimit is the memory and swap of the machine or its container, or 1 TiB where that cannot be read.
var hostLimit = sync.OnceValue(func() int64 {
	limit := int64(0)
	info, _ := os.ReadFile("/proc/meminfo")
	for line := range strings.Lines(string(info)) {
		if f := strings.Fields(line); len(f) > 1 && (f[0] == "MemTotal:" || f[0] == "SwapTotal:") {
			kib, _ := strconv.ParseInt(f[1], 10, 64)
			limit += kib << 10
		}
	}
	if limit == 0 {
		return 1 << 40
	}
	group, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if most, err := strconv.ParseInt(strings.TrimSpace(string(group)), 10, 64); err == nil {
		limit = min(limit, most)
	}
	return limit
})
