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
	if sim.Inside(t, sim.Devices(sim.Device{Busy: true}, sim.Device{Name: "Second"}), sim.Option("KILN_CLAIMS="+t.TempDir())) {
		contains(t, autoTakes(t, "cuda:1"), "exclusive", "Second")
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
