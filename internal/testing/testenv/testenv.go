// Package testenv lets a test skip, saying why, when something outside the project is missing.
// KILN_REQUIRE, a comma-separated list of needs such as "gpu,shared", turns those skips into failures.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Need does nothing if missing is nil. Otherwise it skips the test, or fails it if KILN_REQUIRE names need.
func Need(tb testing.TB, need string, missing error) {
	tb.Helper()
	if missing == nil {
		return
	}
	required := strings.FieldsFunc(os.Getenv("KILN_REQUIRE"), func(r rune) bool { return r == ',' || r == ' ' })
	if slices.Contains(required, need) {
		tb.Fatalf("KILN_REQUIRE names %s: %v", need, missing)
	}
	tb.Skipf("needs %s: %v", need, missing)
}

// Program returns the path of an outside program that belongs to need.
func Program(tb testing.TB, need, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	Need(tb, need, err)
	return path
}

// Shared returns the absolute path of a file in the outside test data: the folder that KILN_SHARED names,
// or else the folder "shared" beside the module.
func Shared(tb testing.TB, elem ...string) string {
	tb.Helper()
	root := os.Getenv("KILN_SHARED")
	if root == "" {
		root = filepath.Join(moduleRoot, "..", "shared")
	}
	path, err := filepath.Abs(filepath.Join(append([]string{root}, elem...)...))
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		Need(tb, "shared", fmt.Errorf("no outside test data (set KILN_SHARED): %w", err))
	}
	return path
}

// moduleRoot is found at start, before any test changes the working folder.
var moduleRoot = func() string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return start
}()
