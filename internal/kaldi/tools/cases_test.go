package tools

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// TestCases holds the tools to what Kaldi wrote. "-run TestCases/cuda" selects the GPU.
func TestCases(t *testing.T) {
	root := testenv.Shared(t, "data", "kaldi")
	cases, err := filepath.Glob(filepath.Join(root, "*", "*", "args"))
	if err != nil || len(cases) < 76 {
		t.Fatalf("found %d cases: %v", len(cases), err)
	}
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	onEachDevice(t, func(t *testing.T, d device) {
		for _, path := range cases {
			dir := filepath.Dir(path)
			t.Run(filepath.ToSlash(dir[len(root)+1:]), func(t *testing.T) { runCase(t, d, dir) })
		}
	})
}

func runCase(t *testing.T, d device, dir string) {
	t.Chdir(dir)
	line, out := read(t, "args"), filepath.Join(t.TempDir(), "out")
	if strings.Contains(line, "|") {
		testenv.Program(t, "shell", "sh")
	}
	args := words(line)
	last := &args[len(args)-1]
	*last = strings.Replace(*last, "OUT", out, 1)
	log := d.run(t, args...)
	if strings.Contains(line, "OUT") {
		wantSame(t, "the output", read(t, out), read(t, "expected.txt"))
	}
	if _, err := os.Stat("loss.txt"); err == nil {
		wantSame(t, "the log", lossLines(log), read(t, "loss.txt"))
	}
}
