package kiln_test

import (
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// Go cannot recover from an allocation that fails, so none may be tried.
func TestTooLargeForMemoryIsAnError(t *testing.T) {
	huge := func(x kiln.Tensor) kiln.Tensor { return x.Graph().Uniform(1<<21, 1<<21).Add(x) }
	steps := map[string]kiln.Step{
		"a result": func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{huge(in[0])} },
		"an intermediate": func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{kiln.Concat(0, huge(in[0]), huge(in[0])).Max()}
		},
	}
	for _, device := range []string{"ref", "cpu"} {
		eng := enginetest.Open(t, device)
		for name, step := range steps {
			if _, err := eng.Compile(step).Run(t.Context(), kiln.Scalar(float32(1))); err == nil ||
				!strings.Contains(err.Error(), "out of memory") {
				t.Errorf("%s on %s gave %v", name, device, err)
			}
		}
	}
}
