// Package nvtest helps to test the bindings and what stands on them.
package nvtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/nv/dynlib"
	"github.com/kiln/kiln/internal/nv/sim"
)

// Main is the body of TestMain for tests that use a GPU, and returns the exit status. On a machine with no
// driver it puts the process on the simulator, unless KILN_REQUIRE names gpu. Claims and compiled kernels go
// to a temporary folder, which child processes inherit.
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "kiln-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir) //nolint:errcheck // A folder left behind fails no test.

	settings := map[string]string{}
	for _, name := range []string{"KILN_CLAIMS", "KILN_CACHE"} {
		if os.Getenv(name) == "" {
			settings[name] = filepath.Join(dir, name)
		}
	}
	driver := dynlib.Spec{Files: []string{dynlib.Pick("libcuda.so.1", "nvcuda.dll")}, WithDriver: true}
	_, err = dynlib.Open(driver, new(dynlib.Table))
	if err != nil && !strings.Contains(os.Getenv("KILN_REQUIRE"), "gpu") {
		if folder, err := sim.Dir(); err == nil { // or else the tests skip, for want of a GPU
			settings[dynlib.PathVar] = folder
		}
	}
	for name, value := range settings {
		if err := os.Setenv(name, value); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return m.Run()
}
