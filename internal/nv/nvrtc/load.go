package nvrtc

import (
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

// OldestSM is the oldest compute capability, as 10*major + minor, that both CUDA 12 and 13 compile for.
const OldestSM = 75

var (
	nvrtcGetNumSupportedArchs = procs.Need("nvrtcGetNumSupportedArchs")
	nvrtcGetSupportedArchs    = procs.Need("nvrtcGetSupportedArchs")

	targets []int // those of the library that was loaded
)

// load opens the first NVRTC that compiles for all the GPUs, or else the first of those that compile for the most.
var load = sync.OnceValues(func() (lib *dynlib.Library, err error) {
	spec := dynlib.Spec{
		Name:        "NVRTC",
		Files:       driver.Files("libnvrtc.so.%d", "nvrtc64_%d0_0.dll"),
		Companions:  []string{dynlib.Pick("libnvrtc-builtins.so.1[23].*", "nvrtc-builtins64_*.dll")},
		InstallHint: installHint(),
	}
	gpus := wantedSMs()
	for needed := len(gpus); needed >= 0 && lib == nil; needed-- {
		spec.Check = func(c *dynlib.Candidate) error {
			targets = listTargets(c)
			lacking := slices.DeleteFunc(slices.Clone(gpus), func(sm int) bool { return targetFor(sm) != 0 })
			if len(gpus)-len(lacking) < needed {
				return fmt.Errorf("it has no target sm_%d", lacking[0])
			}
			return nil
		}
		lib, err = dynlib.Open(spec, &procs)
	}
	return lib, err
})

// Load opens the library, once. The other functions call it.
func Load() (*dynlib.Library, error) { return load() }

func installHint() string {
	return driver.InstallHint("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12", "cuda-nvrtc")
}

// wantedSMs returns the compute capability of each visible GPU. Those before OldestSM count only if there is no other.
func wantedSMs() []int {
	if err := driver.Init(); err != nil {
		return nil
	}
	var current, old []int
	count, _ := driver.DeviceCount() // here and below, a GPU that cannot be asked is left out
	for i := range count {
		d, err := driver.DeviceAt(i)
		if err != nil {
			continue
		}
		major, _ := d.Attribute(driver.ComputeCapabilityMajor)
		minor, _ := d.Attribute(driver.ComputeCapabilityMinor)
		if sm := 10*major + minor; sm >= OldestSM {
			current = append(current, sm)
		} else if sm > 0 {
			old = append(old, sm)
		}
	}
	if current == nil {
		return old
	}
	return current
}

func listTargets(c *dynlib.Candidate) []int {
	var count int32
	c.Proc(nvrtcGetNumSupportedArchs.Name).Call(uintptr(unsafe.Pointer(&count)))
	archs := make([]int32, max(count, 1))
	c.Proc(nvrtcGetSupportedArchs.Name).Call(uintptr(unsafe.Pointer(&archs[0])))
	list := make([]int, len(archs))
	for i, arch := range archs {
		list[i] = int(arch)
	}
	return list
}

// targetFor returns the target whose cubins a GPU runs: its own, or else the first of its major version, or else 0.
func targetFor(sm int) int {
	for _, target := range []int{sm, sm / 10 * 10} {
		if slices.Contains(targets, target) {
			return target
		}
	}
	return 0
}

// Supports returns an error, which says what to install, unless NVRTC compiles for that compute capability.
func Supports(sm int) error {
	major, minor, err := Version()
	if err != nil || targetFor(sm) != 0 {
		return err
	}
	lib, _ := Load()
	problem := fmt.Sprintf("NVRTC %d.%d (%s) has no target sm_%d", major, minor, lib.Path, sm)
	if sm < OldestSM {
		return fmt.Errorf("%s: a GPU before sm_%d needs NVRTC 12", problem, OldestSM)
	}
	return fmt.Errorf("%s, and a newer one is needed: %s, or name its folder in %s",
		problem, installHint(), dynlib.PathVar)
}
