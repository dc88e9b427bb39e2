package main

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestRun(t *testing.T) {
	if testing.Short() {
		t.Skip("it trains a ResNet")
	}
	var out strings.Builder
	model := testenv.Shared(t, "oracle", "onnx", "resnet", "model.onnx")
	if err := run(t.Context(), &out, "cpu", model, "/11/Flatten_output_0", 32); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(out.String(), "step 40: 100%") {
		t.Errorf("got: %s", &out)
	}
}
