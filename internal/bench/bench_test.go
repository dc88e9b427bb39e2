package bench

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestABatchTooLargeForTheHostIsRefused(t *testing.T) {
	for _, batch := range []int{1 << 40, math.MaxInt} {
		c := Case{Batch: batch, workload: workloads["dnn"]}
		if _, err := c.Start(enginetest.Open(t, "cpu")); err == nil || !strings.Contains(err.Error(), "smaller batch") {
			t.Errorf("a batch of %d: got %v", batch, err)
		}
	}
}

// The counts are those of the PyTorch programs.
func TestParameterCounts(t *testing.T) {
	want := map[string]int{
		"dnn": 28031928, "cnn": 421642, "resnet18": 11173962, "resnet50": 25557032, "c3d": 1137957, "lstm": 6876088, "gpt2": 124475904,
	}
	for name, w := range workloads {
		if got := countParams(w.model()); got != want[name] {
			t.Errorf("%s has %d parameters, want %d", name, got, want[name])
		}
	}
}

// A fast step counts only if ten of them give the losses of ten unfused, untuned ones.
func TestTunedStepsGivePlainLosses(t *testing.T) {
	for _, name := range DefaultCases(true) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			engines := []*kiln.Engine{enginetest.Open(t, "cuda"), enginetest.Open(t, "cuda")}
			if sim.Active() {
				testenv.Need(t, "real-gpu", errors.New("the simulator would take hours"))
			}
			c, err := Parse(name)
			if err != nil {
				t.Fatal(err)
			}
			var losses [2][10]float64
			for i, opts := range [][]kiln.CompileOption{nil, {kiln.Plain()}} {
				trial, err := c.Start(engines[i], opts...)
				for step := 0; step < len(losses[i]) && err == nil; step++ {
					losses[i][step], err = trial.Steps(t.Context(), 1)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			t.Logf("tuned %.4f\nplain %.4f", losses[0], losses[1])
			tolerance := map[kiln.Precision]float64{kiln.TF32: enginetest.TolTF32, kiln.BF16: enginetest.TolBF16}[c.precision]
			for step, want := range losses[1] {
				if got := losses[0][step]; !(math.Abs(got-want) <= tolerance*(1+want)) {
					t.Errorf("step %d: the loss is %v, and %v unfused", step, got, want)
				}
			}
			if !(losses[1][9] < losses[1][0]) {
				t.Errorf("the loss did not fall")
			}
		})
	}
}
