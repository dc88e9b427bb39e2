// Package fuzztest holds readers, in tests, to the memory and the files that their input justifies.
package fuzztest

import (
	"bytes"
	"compress/gzip"
	"io"
	"path/filepath"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"
)

// slack covers buffers of fixed size, and the runtime's counting small objects a block at a time.
const slack = 4 << 20

// Bounded fails the test if read allocates more than most bytes and 4 MiB, counting what it frees again.
// It counts every goroutine, so the test must not be parallel.
func Bounded(tb testing.TB, most int, read func()) {
	tb.Helper()
	before := allocated()
	read()
	if took := allocated() - before; took > uint64(most)+slack {
		tb.Fatalf("%d bytes of memory were taken, and the input justifies %d", took, most+slack)
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// Size returns how many bytes are really in a file that may be gzipped.
func Size(file []byte) int {
	unzipped, err := gzip.NewReader(bytes.NewReader(file))
	if err != nil {
		return len(file)
	}
	n, _ := io.Copy(io.Discard, unzipped) // what comes before any damage counts
	return len(file) + int(n)
}

// Confined reports whether no part of a plain text is a path that leads out of the working folder.
// A closing token, such as </NnetProto>, is none.
func Confined(text []byte) bool {
	s := strings.ReplaceAll(string(text), "</", "<")
	return !strings.ContainsAny(s, `/\`) && !strings.Contains(s, "..") &&
		!slices.ContainsFunc(strings.Fields(s), func(word string) bool { return filepath.VolumeName(word) != "" })
}
