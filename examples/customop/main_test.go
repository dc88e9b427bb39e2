package main

import (
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/nvtest"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestMain(m *testing.M) { os.Exit(nvtest.Main(m)) }

func TestRun(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		var out strings.Builder
		if err := run(t.Context(), &out, eng); err != nil || !strings.Contains(out.String(), "step 300") {
			t.Errorf("error %v after:\n%s", err, &out)
		}
	})
}

func TestCheckNoticesAWrongGradient(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		err := check(t.Context(), eng, func(x kiln.Tensor) kiln.Tensor { return snake(x.Detach()) })
		if err == nil || !strings.Contains(err.Error(), "the gradient is wrong") {
			t.Errorf("got %v", err)
		}
	})
}
