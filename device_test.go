package kiln_test

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestOpen(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		again := enginetest.Open(t, eng.Device())
		if again.Hardware() != eng.Hardware() || (eng.GPU() != nil) != strings.HasPrefix(eng.Device(), "cuda:") {
			t.Errorf("%s is %q, and then %q", eng.Device(), eng.Hardware(), again.Hardware())
		}
	})
	_, err := kiln.Open("gpu")
	fails(t, err, `"gpu"`, "auto, cpu, cuda")
	_, err = kiln.Open("cpu", kiln.Threads(0))
	fails(t, err, "at least one thread")
}

// autoTakes checks the device that "auto" takes, and returns what was logged.
func autoTakes(t *testing.T, want string) string {
	t.Helper()
	var log strings.Builder
	eng := enginetest.Open(t, "auto", kiln.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	if eng.Device() != want {
		t.Errorf("auto took %s, want %s", eng.Device(), want)
	}
	holds(t, enginetest.Run(t, eng, double, arrays(vector(1, 2)))[0], 2, 4)
	return log.String()
}

func TestAutoPassesOverAnUnusableGPU(t *testing.T) {
	if sim.Inside(t, sim.Devices(sim.Device{Busy: true}, sim.Device{Name: "Second"}),
		sim.Option("KILN_CLAIMS="+t.TempDir())) {
		contains(t, autoTakes(t, "cuda:1"), "exclusive", "Second")
	}
}

func TestAutoPassesOverAGPUThatIsTooOld(t *testing.T) {
	gpus := sim.Devices(sim.Device{Name: "GTX 1080", SM: 61}, sim.Device{SM: 89, Free: 1 << 30})
	if !sim.Inside(t, gpus, sim.Option("KILN_CLAIMS="+t.TempDir())) {
		return
	}
	for range 2 { // the second time the newer one is claimed too
		contains(t, autoTakes(t, "cuda:1"), "GTX 1080 is too old")
	}
	_, err := kiln.Open("cuda:0", kiln.Logger(nil))
	fails(t, err, "6.1", "needs 7.5")
}

func TestAutoPassesOverAGPUThatNoNVRTCKnows(t *testing.T) {
	for want, other := range map[string]sim.Device{"cuda:1": {SM: 89, Free: 1 << 30}, "cpu": {SM: 61}} {
		t.Run(want, func(t *testing.T) {
			dir := t.TempDir()
			sim.Install(t, dir, 12000)
			if sim.Inside(t, sim.Devices(sim.Device{SM: 120}, other), sim.Option("KILN_CLAIMS="+t.TempDir()),
				sim.Option("KILN_CUDA_PATH="+dir), "KILN_CUDA_PATH_ONLY=1") {
				contains(t, autoTakes(t, want), "has no target sm_120", "pip install")
			}
		})
	}
}

func TestAutoSaysWhyItTakesTheCPU(t *testing.T) {
	if !sim.Inside(t, sim.Devices(sim.Device{Busy: true}), sim.Option("KILN_CLAIMS="+t.TempDir())) {
		return
	}
	contains(t, autoTakes(t, "cpu"), "WARN", "exclusive mode and another process has it")
	if _, err := kiln.Open("cuda", kiln.Logger(nil)); !errors.Is(err, cuda.ErrNoDevice) {
		t.Errorf("cuda gave %v", err)
	}
}

func TestAutoIsQuietWithTheGPUsHidden(t *testing.T) {
	if !sim.Inside(t, sim.Visible("")) {
		return
	}
	if log := autoTakes(t, "cpu"); log != "" {
		t.Errorf("it logged %s", log)
	}
}

func TestMissingLibraryIsNamedWithItsCure(t *testing.T) {
	const marker = "KILN_TEST_DRIVER_ONLY"
	var machine []sim.Option
	if os.Getenv(marker) == "" {
		sim.Env(t) // skips if there can be no simulator
		all, err := sim.Dir()
		must(t, err)
		dir := t.TempDir()
		must(t, os.Symlink(filepath.Join(all, "libcuda.so.1"), filepath.Join(dir, "libcuda.so.1")))
		machine = []sim.Option{marker + "=1", sim.Option("KILN_CUDA_PATH=" + dir), "KILN_CUDA_PATH_ONLY=1"}
	}
	if !sim.Inside(t, machine...) {
		return
	}
	_, err := kiln.Open("cuda", kiln.Logger(nil))
	fails(t, err, "libnvrtc.so.13", "pip install")
	contains(t, autoTakes(t, "cpu"), "WARN", "libnvrtc.so.13", "pip install")
}
