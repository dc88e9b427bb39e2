package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestRunAndDescribeAnExport(t *testing.T) {
	file := func(name string) string { return testenv.Shared(t, "oracle", "onnx", "transformer_encoder", name) }
	model, recorded, out := file("model.onnx"), file("outputs.safetensors"),
		filepath.Join(t.TempDir(), "out.safetensors")
	expect := func(status int, text string, args ...string) {
		t.Helper()
		var said strings.Builder
		if got := run(t.Context(), args, &said, &said); got != status || !strings.Contains(said.String(), text) {
			t.Fatalf("%q ended with %d, want %d and %q:\n%s", args, got, status, text, &said)
		}
	}
	expect(0, "precision fp32", "run", model, "--device", "cpu", "--inputs", file("inputs.safetensors"), "--outputs",
		out, "--tuning", "deterministic", "--workspace-limit", "8")
	expect(1, "the model takes the inputs", "run", model, "--device", "cpu", "--inputs", recorded, "--outputs", out)
	expect(0, "LayerNormalization", "info", model)
	expect(0, "in 1 tensors", "info", out)
	got, err := arrays.ReadFile(out)
	if err != nil {
		t.Fatal(err)
	}
	want, err := arrays.ReadFile(recorded)
	if err != nil {
		t.Fatal(err)
	}
	for name := range want {
		enginetest.Near(t, name, got[name], want[name], enginetest.TolF32)
	}
}
