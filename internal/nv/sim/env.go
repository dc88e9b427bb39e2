package sim

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// Device describes a simulated GPU. The zero value is the default one.
type Device struct {
	Name            string // without commas or semicolons; "" means "Simulated GPU"
	Memory          int64  // bytes; 0 means 4 GiB
	Free            int64  // bytes that other processes leave; 0 means all
	SM              int    // 10*major + minor of the compute capability; 0 means 90
	Multiprocessors int    // 0 means 4
	MIG             int    // if not 0, it is a MIG instance of the card with that number
	Busy            bool   // in exclusive mode and taken: making a context fails with 46
	Broken          bool   // making a context fails with 214, an uncorrectable ECC error
}

// String returns the device as KILN_SIM_DEVICES has it.
func (d Device) String() string {
	var fields []string
	add := func(when bool, parts ...any) {
		if when {
			fields = append(fields, fmt.Sprint(parts...))
		}
	}
	add(d.Name != "", "name=", d.Name)
	add(d.Memory != 0, "memory=", d.Memory)
	add(d.Free != 0, "free=", d.Free)
	add(d.SM != 0, "sm=", d.SM)
	add(d.Multiprocessors != 0, "multiprocessors=", d.Multiprocessors)
	add(d.MIG != 0, "mig=", d.MIG)
	add(d.Busy, "busy")
	add(d.Broken, "broken")
	return strings.Join(fields, ",")
}

// An Option describes the simulated machine. It is an entry of the environment, NAME=VALUE.
type Option string

// Set applies an option that makes a library decline work to this process, until the test ends.
func (o Option) Set(tb testing.TB) {
	name, value, _ := strings.Cut(string(o), "=")
	tb.Setenv(name, value)
}

// Devices installs these GPUs, which may be none, in place of the default one.
func Devices(devices ...Device) Option {
	if len(devices) == 0 {
		return "KILN_SIM_DEVICES=none"
	}
	var list []string
	for _, d := range devices {
		list = append(list, d.String())
	}
	return Option("KILN_SIM_DEVICES=" + strings.Join(list, ";"))
}

// Visible sets CUDA_VISIBLE_DEVICES.
func Visible(list string) Option { return Option("CUDA_VISIBLE_DEVICES=" + list) }

// Driver sets the newest CUDA that the driver supports, as 1000*major + 10*minor.
func Driver(version int) Option { return Option(fmt.Sprint("KILN_SIM_DRIVER=", version)) }

// NVRTCRejects makes every source that holds the text fail to compile.
func NVRTCRejects(text string) Option { return Option("KILN_SIM_NVRTC_REJECTS=" + text) }

// BLASMaxBatch makes cuBLASLt decline a product with a larger batch. With 0 it declines all.
func BLASMaxBatch(n int) Option { return Option(fmt.Sprint("KILN_SIM_BLAS_MAX_BATCH=", n)) }

// DNNFails makes cuDNN fail at a stage: "create" for a handle, "graph" for an operation, or "plan".
func DNNFails(stage string) Option { return Option("KILN_SIM_DNN_FAILS=" + stage) }

// Install copies the simulated libraries into a new folder, as those of one CUDA version, 1000*major + 10*minor.
// That decides NVRTC's targets, and the names and versions of the libraries.
func Install(tb testing.TB, dir string, version int) {
	tb.Helper()
	from := needDir(tb)
	check := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	check(os.MkdirAll(dir, 0o700))
	check(os.WriteFile(filepath.Join(dir, "cuda_version"), fmt.Append(nil, version), 0o600))
	for _, lib := range libraries[1:] {
		data, err := os.ReadFile(filepath.Join(from, lib.file))
		check(err)
		file := strings.Replace(lib.file, ".so.13", fmt.Sprint(".so.", version/1000), 1)
		check(os.WriteFile(filepath.Join(dir, file), data, 0o600))
		for _, link := range lib.links {
			if !strings.HasSuffix(link, ".so.12") {
				check(os.Symlink(file, filepath.Join(dir, link)))
			}
		}
	}
	for _, name := range []string{"kernel", "compiled", libraries[0].file} { // NVRTC looks for these beside itself
		check(os.Symlink(filepath.Join(from, name), filepath.Join(dir, name)))
	}
}

func needDir(tb testing.TB) string {
	tb.Helper()
	folder, err := Dir()
	if errors.Is(err, errUnavailable) {
		testenv.Need(tb, "sim", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return folder
}

// Env returns the whole environment for a child process that is to run on the simulator: this process's, less
// what it says about devices. It skips the test if the machine cannot build the simulator.
func Env(tb testing.TB, options ...Option) []string {
	tb.Helper()
	folder := needDir(tb)
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"KILN_CUDA_PATH", "KILN_SIM_DEVICES", "KILN_SIM_DRIVER",
			"CUDA_VISIBLE_DEVICES"}, name)
	})
	env = append(env, "KILN_CUDA_PATH="+folder)
	for _, option := range options {
		env = append(env, string(option))
	}
	return env
}

// Active reports whether this process is on the simulator, for a test of what only a real GPU can show.
func Active() bool {
	first, _, _ := strings.Cut(os.Getenv("KILN_CUDA_PATH"), string(os.PathListSeparator))
	return filepath.Base(filepath.Dir(first)) == "kiln-sim"
}

const insideVar = "KILN_SIM_TEST"

// Inside runs the test again in a process of its own on the simulator, and there it returns true.
// In the first process it takes on the child's verdict and returns false:
//
//	if !sim.Inside(t, sim.Devices(sim.Device{Busy: true}, sim.Device{})) {
//		return
//	}
func Inside(t *testing.T, options ...Option) bool {
	t.Helper()
	if os.Getenv(insideVar) == t.Name() {
		return true
	}
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=5m",
		"-test.run="+strings.Join(pattern, "/"), fmt.Sprint("-test.short=", testing.Short()))
	// The race detector otherwise sleeps for a second at exit.
	cmd.Env = append(Env(t, options...), insideVar+"="+t.Name(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	out, err := cmd.CombinedOutput()
	verdict := func(word string) bool { return strings.Contains(string(out), "--- "+word+": "+t.Name()+" (") }
	switch {
	case err == nil && verdict("SKIP"):
		t.Skipf("on the simulator:\n%s", out)
	case err != nil || !verdict("PASS"):
		t.Fatalf("on the simulator: %v\n%s", err, out)
	}
	return false
}
