package comm

import (
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/sim"
)

func TestMIGInstancesShareTheirCard(t *testing.T) {
	gpus := sim.Devices(sim.Device{MIG: 1}, sim.Device{MIG: 2}, sim.Device{}, sim.Device{MIG: 2})
	if !sim.Inside(t, gpus, sim.Option("KILN_CLAIMS="+t.TempDir())) {
		return
	}
	var roster []member
	for rank := range 4 {
		gpu, err := cuda.Open("auto", cuda.Logger(nil))
		if err != nil {
			t.Fatal(err)
		}
		defer gpu.Close()
		roster = append(roster, describeSelf(Launch{Rank: rank, Size: 4}, Config{GPU: gpu}))
	}
	if a, b, found := findSharedGPU(roster); !found || a != 1 || b != 3 {
		t.Errorf("got ranks %d and %d, %v; want 1 and 3", a, b, found)
	}
	if a, b, found := findSharedGPU(roster[:3]); found {
		t.Errorf("ranks %d and %d are on different cards", a, b)
	}
}
