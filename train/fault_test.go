package train_test

import (
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// Such an error ruins the process, so this has its own, on the simulator.
func TestAFatalGPUErrorLeavesTheLastCheckpoint(t *testing.T) {
	if !sim.Inside(t) {
		return
	}
	stray := cuda.NewKernel("stray", `extern "C" __global__ void stray(float* x) { x[0] = 1; }`)
	gpu, err := kiln.Open("cuda", kiln.Logger(nil))
	if err != nil {
		t.Fatal(err)
	}
	defer gpu.Close()
	s, c := newScripted(nil), open(t, t.TempDir(), nil, quiet)
	_, err = train.Fit(t.Context(), gpu, s.task, batches(1, 1, 1), train.Epochs(5), train.Checkpoint(c, 0),
		train.AfterEpoch(func(r train.Report) error {
			if r.Epoch < 3 {
				return nil
			}
			return gpu.GPU().Stream().Launch(stray, cuda.Elementwise(1), nil)
		}))
	wantError(t, err, "epoch 3: ")
	if !strings.Contains(strings.ToLower(err.Error()), "illegal") {
		t.Errorf("got %v", err)
	}
	cpu := enginetest.Open(t, "cpu")
	reports, err := train.Fit(t.Context(), cpu, s.task, batches(1, 1, 1), train.Epochs(5), train.Checkpoint(c, 0),
		train.OnResume(func(earlier []train.Report) error {
			wantNear(t, "the epochs that were kept", len(earlier), 2)
			return nil
		}))
	if err != nil || len(reports) != 5 {
		t.Fatalf("got %v and %v", reports, err)
	}
	wantNear(t, "the weight", valueOf(t, cpu, s.weight), -10*0.008)
}

func TestARunThatCannotFitIsToldAllThatItNeeds(t *testing.T) {
	if !sim.Inside(t, sim.Devices(sim.Device{Memory: 100 << 20})) {
		return
	}
	s := newScripted(nil)
	model := kiln.NewParam(kiln.Float32, kiln.Init{}, 10<<20)
	s.task.Model, s.task.Optimizer = model, optim.NewSGD(kiln.Vars(model), 0.1, optim.Momentum(0.9))
	_, err := train.Fit(t.Context(), enginetest.Open(t, "cuda"), s.task, batches(1, 1), train.Validate(s.cv), halving)
	wantError(t, err, "needs 161 MiB for its weights") // and the momentum, and a copy of each
}
