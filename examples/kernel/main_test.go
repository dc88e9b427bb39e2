package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/nvtest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(nvtest.Main(m)) }

func TestRun(t *testing.T) {
	_, err := cuda.Devices()
	testenv.Need(t, "gpu", err)
	var out strings.Builder
	trace := filepath.Join(t.TempDir(), "trace.json")
	if err := run(t.Context(), &out, "auto", trace); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`(?s)sums are right.* 10 +\S+ +saxpy +main\.go:\d+`).MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
	if data, err := os.ReadFile(trace); err != nil || !json.Valid(data) {
		t.Errorf("the trace is not JSON: %v", err)
	}
}
