package soak_test

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/kiln/kiln"
)

var full = os.Getenv("KILN_SOAK") != ""

// gauge is the amount of something in use, and how far that may rise with no leak.
type gauge struct {
	name         string
	value, slack int64
}

// usage reads the gauges of the process and of an engine's device.
func usage(t *testing.T, eng *kiln.Engine) []gauge {
	t.Helper()
	runtime.GC() // the second collection, below, empties the pools
	debug.FreeOSMemory()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	files, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	inUse, _ := eng.Memory()
	gauges := []gauge{
		{"goroutines", int64(runtime.NumGoroutine()), 0},
		{"open files", int64(len(files)), 0},
		{"bytes of heap", int64(heap.HeapAlloc), 256 << 10},
		{"bytes in the engine", inUse, ringSlack(eng)},
	}
	if !testing.Short() { // the race detector's own memory grows
		gauges = append(gauges, gauge{"resident bytes", resident(t), 16 << 20})
	}
	if gpu := eng.GPU(); gpu != nil && full {
		free, total, err := gpu.Memory()
		must(t, err)
		gauges = append(gauges, gauge{"bytes on the GPU", total - free, 8 << 20})
	}
	return gauges
}

// ringSlack allows for the slots that carry batches to a GPU, each of which is made when the host first runs that
// far ahead.
func ringSlack(eng *kiln.Engine) int64 {
	if eng.GPU() == nil {
		return 0
	}
	return 8 * 2 * batchBytes
}

// resident returns the process's private memory, which includes what C libraries allocate.
func resident(t *testing.T) int64 {
	t.Helper()
	text, err := os.ReadFile("/proc/self/statm")
	must(t, err)
	var size, pages, shared int64
	_, err = fmt.Sscan(string(text), &size, &pages, &shared)
	must(t, err)
	return (pages - shared) * int64(os.Getpagesize())
}

// staysFlat fails if a gauge has risen since before.
func staysFlat(t *testing.T, eng *kiln.Engine, before []gauge) {
	t.Helper()
	for try := 0; try < 100 && int64(runtime.NumGoroutine()) > before[0].value; try++ {
		time.Sleep(10 * time.Millisecond) // one that has been told to stop may not have yet
	}
	for i, now := range usage(t, eng) {
		report := t.Logf
		if now.value > before[i].value+now.slack {
			report = t.Errorf
		}
		report("%s: %d, then %d", now.name, before[i].value, now.value)
	}
}
