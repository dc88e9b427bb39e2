package sim

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/gofrs/flock"
)

//go:embed csrc
var sources embed.FS

// A library is built from the C++ files in one folder of csrc.
type library struct {
	folder, file string
	links        []string // its other names
}

// libraries starts with the driver, which the others link to.
var libraries = []library{
	{"driver", "libcuda.so.1", nil},
	{"cublaslt", "libcublasLt.so.13", []string{"libcublasLt.so.12"}},
	{"nvrtc", "libnvrtc.so.13", []string{"libnvrtc.so.12"}},
	{"curand", "libcurand.so.10", nil},
	{"cudnn", "libcudnn.so.9", []string{
		"libcudnn_graph.so.9", "libcudnn_heuristic.so.9",
		"libcudnn_engines_precompiled.so.9", "libcudnn_engines_runtime_compiled.so.9",
	}},
	{"nvml", "libnvidia-ml.so.1", nil},
	{"nccl", "libnccl.so.2", nil},
}

var compileFlags = []string{
	"-std=gnu++20", "-O1", "-pipe", "-fPIC", "-fno-semantic-interposition", "-fno-strict-aliasing",
}

// errUnavailable marks the errors that are the machine's and not the simulator's.
var errUnavailable = errors.New("the GPU simulator needs g++ on x86-64 Linux")

// Dir returns the folder of the simulated libraries, to put in KILN_CUDA_PATH.
// It builds them in the user's cache folder if they are not there yet.
func Dir() (string, error) { return dir() }

var dir = sync.OnceValues(func() (string, error) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return "", errUnavailable
	}
	compiler, err := exec.LookPath("g++")
	if err != nil {
		return "", fmt.Errorf("%w: %w", errUnavailable, err)
	}
	sum, err := fingerprint(compiler)
	if err != nil {
		return "", err
	}
	root := filepath.Join(cacheRoot, "kiln-sim")
	folder := filepath.Join(root, fmt.Sprintf("%x", sum[:8]))
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}

	// The test binaries of several packages start together. One builds, and the others wait.
	if err := os.MkdirAll(root, 0o700); err != nil {
		return "", err
	}
	held := flock.New(filepath.Join(root, "lock"))
	if err := held.Lock(); err != nil {
		return "", err
	}
	defer held.Close()
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	work := filepath.Join(root, "work")
	if err := build(compiler, work, 10000+binary.LittleEndian.Uint32(sum)%90000); err != nil {
		return "", fmt.Errorf("building the GPU simulator: %w", err)
	}
	return folder, os.Rename(work, folder)
})

// cacheRoot is found at start, before any test changes the home folder.
var cacheRoot = func() string {
	if cache, err := os.UserCacheDir(); err == nil {
		return cache
	}
	return filepath.Join(os.TempDir(), fmt.Sprint("kiln-", os.Getuid()))
}()

// fingerprint hashes all that the libraries depend on.
func fingerprint(compiler string) ([]byte, error) {
	version, err := exec.Command(compiler, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	h := sha256.New()
	fmt.Fprintf(h, "%q %q %q %q", compiler, version, compileFlags, libraries)
	err = fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := sources.ReadFile(name)
		fmt.Fprintf(h, "%q %q", name, text)
		return err
	})
	return h.Sum(nil), err
}

// build fills the folder work with the sources, which the simulated NVRTC needs too, and the libraries.
func build(compiler, work string, version uint32) error {
	tree, err := fs.Sub(sources, "csrc")
	if err != nil {
		return err
	}
	err = errors.Join(os.RemoveAll(work), os.CopyFS(work, tree), os.Mkdir(filepath.Join(work, "compiled"), 0o700))
	if err != nil {
		return err
	}
	run := func(input []byte, args ...string) error {
		cmd := exec.Command(compiler, args...)
		cmd.Dir, cmd.Stdin = work, bytes.NewReader(input)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	}

	// Each library is one translation unit, since parsing the standard headers takes most of the time.
	errs := make([]error, len(libraries))
	var wg sync.WaitGroup
	for i, lib := range libraries {
		files, _ := fs.Glob(tree, path.Join(lib.folder, "*.cc"))
		var unit []byte
		for _, file := range files {
			unit = fmt.Appendf(unit, "#include %q\n", file)
		}
		wg.Go(func() {
			errs[i] = run(unit, slices.Concat(compileFlags, []string{
				fmt.Sprintf("-DKILN_SIM_CXX=%q", compiler), fmt.Sprint("-DKILN_SIM_VERSION=", version),
				"-c", "-x", "c++", "-", "-o", lib.folder + ".o",
			})...)
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}

	for i, lib := range libraries {
		args := []string{"-shared", "-Wl,-z,defs,-rpath,$ORIGIN,-soname," + lib.file, "-o", lib.file, lib.folder + ".o"}
		if i > 0 {
			args = append(args, libraries[0].file)
		}
		// Kernels find the math library through the driver.
		if err := run(nil, append(args, "-Wl,--no-as-needed", "-lm", "-ldl", "-pthread")...); err != nil {
			return err
		}
		for _, link := range lib.links {
			if err := os.Symlink(lib.file, filepath.Join(work, link)); err != nil {
				return err
			}
		}
	}
	return nil
}
