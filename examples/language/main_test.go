package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestRun(t *testing.T) {
	if testing.Short() {
		t.Skip("it trains a model")
	}
	var out strings.Builder
	c := config{
		device: "cpu", prompt: "after Friday,", weights: filepath.Join(t.TempDir(), "model.safetensors"), epochs: 10,
	}
	if err := run(t.Context(), &out, c); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(out.String(), "\nafter Friday, Saturday\n") {
		t.Errorf("got: %s", &out)
	}
}
