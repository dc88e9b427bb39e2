package cuda_test

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/nvrtc"
	"github.com/kiln/kiln/internal/nv/sim"
)

func library(name string) cuda.Library {
	all := cuda.Libraries()
	return all[slices.IndexFunc(all, func(lib cuda.Library) bool { return lib.Name == name })]
}

func comesFrom(t *testing.T, name, folder string) {
	t.Helper()
	if lib := library(name); lib.Err != nil || filepath.Base(filepath.Dir(lib.Path)) != folder {
		t.Errorf("got %+v, want the one in %s", lib, folder)
	}
}

// cudaVersions names the installs that tests make.
var cudaVersions = map[string]int{"12.0": 12000, "12.8": 12080, "13.0": 13000, "other 13.0": 13000}

// install makes those installs, and returns their parent and the options that search them alone, in order.
func install(t *testing.T, names ...string) (root string, options []sim.Option) {
	root = t.TempDir()
	var dirs []string
	for _, name := range names {
		dirs = append(dirs, filepath.Join(root, name))
		sim.Install(t, dirs[len(dirs)-1], cudaVersions[name])
	}
	return root, []sim.Option{sim.Option("KILN_CUDA_PATH=" + strings.Join(dirs, ":")), "KILN_CUDA_PATH_ONLY=1"}
}

func runsAKernel(t *testing.T, c *cuda.Context) {
	t.Helper()
	x := floats(t, c.Stream(), 4)
	ok(t, c.Stream().Launch(fill, cuda.Elementwise(4), x, 4, 7.0, 0))
	holds(t, c.Stream(), x, 7)
}

func TestNVRTCIsChosenForTheGPUs(t *testing.T) {
	for name, c := range map[string]struct {
		sms      []int // a kernel runs on the last
		installs []string
		want     string
	}{
		"the first will do":             {[]int{89}, []string{"12.0", "12.8"}, "12.0"},
		"the first is too old":          {[]int{120}, []string{"12.0", "12.8"}, "12.8"},
		"too old for one of two":        {[]int{89, 120}, []string{"12.0", "12.8"}, "12.8"},
		"none knows all":                {[]int{130, 89, 120}, []string{"12.0", "12.8"}, "12.8"},
		"a later minor version":         {[]int{121}, []string{"12.0", "12.8"}, "12.8"},
		"the first is too new":          {[]int{70}, []string{"13.0", "12.0"}, "12.0"},
		"an old GPU beside a newer one": {[]int{61, 89}, []string{"13.0", "12.0"}, "13.0"},
	} {
		t.Run(name, func(t *testing.T) {
			var gpus []sim.Device
			for _, sm := range c.sms {
				gpus = append(gpus, sim.Device{SM: sm})
			}
			_, options := install(t, c.installs...)
			if simulate(t, append(options, sim.Devices(gpus...))...) {
				comesFrom(t, "NVRTC", c.want)
				runsAKernel(t, openNamed(t, must(cuda.Devices())(t)[len(gpus)-1].ID()))
			}
		})
	}
}

// The other libraries follow NVRTC to its install.
func TestOldNVRTCOnTheLoadersPath(t *testing.T) {
	root, _ := install(t, "12.0")
	sim.Install(t, filepath.Join(root, "conda", "lib"), 12080)
	if !simulate(t, sim.Devices(sim.Device{SM: 120}), sim.Driver(12080), "KILN_CUDA_PATH=",
		sim.Option("LD_LIBRARY_PATH="+root+"/12.0"), sim.Option("CONDA_PREFIX="+root+"/conda")) {
		return
	}
	ok(t, nvrtc.Supports(120))
	if path := library("NVRTC").Path; !strings.HasPrefix(path, os.Getenv("CONDA_PREFIX")) {
		t.Skipf("this machine has a toolkit of its own, which comes first: %s", path)
	}
	comesFrom(t, "cuBLASLt", "lib")
	comesFrom(t, "cuDNN", "lib")
	runsAKernel(t, open(t))
}

func TestNoNVRTCKnowsTheGPU(t *testing.T) {
	_, options := install(t, "12.0")
	if simulate(t, append(options, sim.Devices(sim.Device{SM: 120}))...) {
		fails(t, open(t).Load(fill), "has no target sm_120", "12.0/libnvrtc.so.12", "pip install")
	}
}

func TestUnusableCuDNNIsPassedOver(t *testing.T) {
	for name, c := range map[string]struct {
		installs, removed []string
		driver            int
		want              string
		reasons           []string
	}{
		"for an older CUDA": {
			installs: []string{"13.0", "12.8"}, removed: []string{"13.0/libcudnn.so.9"},
			reasons: []string{"12.8/libcudnn.so.9", "built for CUDA 12", "nvidia-cudnn-cu13"},
		},
		"for a newer CUDA": {
			installs: []string{"12.8", "13.0"}, removed: []string{"12.8/libcudnn.so.9"}, driver: 12080,
			reasons: []string{"13.0/libcudnn.so.9", "built for CUDA 13", "nvidia-cudnn-cu12"},
		},
		"before the right one": {
			installs: []string{"13.0", "12.8", "other 13.0"}, removed: []string{"13.0/libcudnn.so.9"},
			want: "other 13.0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			root, options := install(t, c.installs...)
			for _, file := range c.removed {
				ok(t, os.Remove(filepath.Join(root, file)))
			}
			if !simulate(t, append(options, sim.Driver(cmp.Or(c.driver, 13000)))...) {
				return
			}
			fails(t, library("cuDNN").Err, c.reasons...)
			if c.want != "" {
				comesFrom(t, "cuDNN", c.want)
			}
		})
	}
}

// The real library aborts the process when it cannot load a part.
func TestCuDNNWithADamagedPart(t *testing.T) {
	for _, part := range []string{"libcudnn_graph.so.9", "libcudnn_engines_precompiled.so.9"} {
		t.Run(part, func(t *testing.T) {
			root, options := install(t, "13.0")
			path := filepath.Join(root, "13.0", part)
			ok(t, os.Remove(path), os.WriteFile(path, []byte("cut short"), 0o600))
			if simulate(t, options...) {
				fails(t, library("cuDNN").Err, "it needs "+part)
			}
		})
	}
}
