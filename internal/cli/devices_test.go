package cli

import (
	"os"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/sim"
)

// TestScriptsOnSeveralGPUs runs the scripts in testdata/gpus on the simulator, while this process claims cuda:2.
func TestScriptsOnSeveralGPUs(t *testing.T) {
	machine := sim.Devices(
		sim.Device{Name: "Broken", Broken: true},
		sim.Device{Name: "Idle", Memory: 8 << 30, Free: 6 << 30, SM: 86},
		sim.Device{Name: "Claimed"},
		sim.Device{Name: "Taken", Busy: true},
		sim.Device{Name: "Full", Free: 32 << 20},
	)
	if !sim.Inside(t, machine, sim.Option("KILN_CLAIMS="+t.TempDir())) {
		return
	}
	gpu, err := cuda.Open("cuda:2", cuda.Logger(nil))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := gpu.Close(); err != nil {
			t.Error(err)
		}
	})
	testscript.Run(t, testscript.Params{
		Dir: "testdata/gpus",
		Setup: func(env *testscript.Env) error {
			for _, name := range []string{"KILN_CUDA_PATH", "KILN_SIM_DEVICES", "KILN_CLAIMS", "GORACE"} {
				env.Setenv(name, os.Getenv(name))
			}
			env.Setenv("CLAIMANT", strconv.Itoa(os.Getpid()))
			return nil
		},
	})
}
