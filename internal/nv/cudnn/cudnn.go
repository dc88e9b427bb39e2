package cudnn

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

var (
	procs dynlib.Table

	cudnnGetVersion         = procs.Need("cudnnGetVersion")
	cudnnGetErrorString     = procs.Need("cudnnGetErrorString")
	cudnnGetLastErrorString = procs.Want("cudnnGetLastErrorString")
	cudnnCreate             = procs.Need("cudnnCreate")
	cudnnDestroy            = procs.Need("cudnnDestroy")
	cudnnSetStream          = procs.Need("cudnnSetStream")
	cudnnGetStream          = procs.Need("cudnnGetStream")
)

var load = sync.OnceValues(func() (*dynlib.Library, error) {
	// cuDNN opens these two by bare name when it needs them, and then gets the ones chosen here.
	_, _ = nvrtc.Load()
	blasVersion, err := cublaslt.Version()
	if err != nil { // It would abort the process when it first looked for an engine.
		return nil, fmt.Errorf("cuDNN needs cuBLASLt: %w", err)
	}
	cudaMajor := blasVersion / 10000
	return dynlib.Open(dynlib.Spec{
		Name:        "cuDNN",
		Files:       []string{dynlib.Pick("libcudnn.so.9", "cudnn64_9.dll")},
		InstallHint: driver.InstallHintFor(cudaMajor, "nvidia-cudnn-cu13", "nvidia-cudnn-cu12", "libcudnn"),
		Check:       func(c *dynlib.Candidate) error { return checkInstall(c, cudaMajor) },
	}, &procs)
})

const cudartVersionFunction = "cudnnGetCudartVersion"

// checkInstall refuses a cuDNN that would abort the process at its first use, as one does that cannot load its own
// parts, or the cuBLASLt of the CUDA that it was built for. Its file's name does not say which CUDA that is.
func checkInstall(c *dynlib.Candidate, cudaMajor int) error {
	openPart := func(name string) error {
		return c.OpenPart(fmt.Sprintf(dynlib.Pick("libcudnn_%s.so.9", "cudnn_%s64_9.dll"), name))
	}
	if err := openPart("graph"); err != nil {
		return err
	}
	builtFor := int(c.Proc(cudartVersionFunction).WordOnNewThread()) / 1000
	if builtFor != cudaMajor {
		return fmt.Errorf("it is built for CUDA %d, and cuBLASLt is from CUDA %d", builtFor, cudaMajor)
	}
	for _, name := range []string{"heuristic", "engines_precompiled", "engines_runtime_compiled"} {
		if err := openPart(name); err != nil {
			return err
		}
	}
	return nil
}

// Load opens the library, once. Version and NewHandle call it.
func Load() (*dynlib.Library, error) { return load() }

// Version returns 10000*major + 100*minor + patch.
func Version() (int, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	return int(cudnnGetVersion.Word()), nil
}

// Handle is a cudnnHandle_t.
type Handle uintptr

// NewHandle returns a handle for the current context.
func NewHandle() (Handle, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	var h Handle
	err := check(cudnnCreate, cudnnCreate.Call(uintptr(unsafe.Pointer(&h))))
	return h, err
}

// SetStream makes later calls queue their work on s.
func (h Handle) SetStream(s driver.Stream) error {
	return check(cudnnSetStream, cudnnSetStream.Fast(uintptr(h), uintptr(s)))
}

// Destroy releases the handle. It may wait for the whole device, which ruins any capture in progress.
func (h Handle) Destroy() error { return check(cudnnDestroy, cudnnDestroy.Call(uintptr(h))) }

// ErrNoEngine means that cuDNN cannot do an operation as it is described, and the caller needs another way.
var ErrNoEngine = errors.New("cuDNN has no engine for it")

// Status is a cudnnStatus_t. Errors wrap one.
type Status int32

func (s Status) Error() string {
	if name := dynlib.GoString(cudnnGetErrorString.Word(uintptr(s))); name != "" {
		return name
	}
	return fmt.Sprintf("cuDNN status %d", int32(s))
}

// statusNotSupported is the first of the thousand statuses that decline a valid request.
const statusNotSupported Status = 3000

// declined reports whether err holds one of those statuses.
func declined(err error) bool {
	var s Status
	return errors.As(err, &s) && s/1000 == statusNotSupported/1000
}

// lastError returns and clears the library's explanation of its last refusal, which it keeps for each thread.
func lastError() string {
	var buf [8192]byte
	cudnnGetLastErrorString.Call(uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)))
	// It is a trace through the library's own calls, with the same lines for each engine that it tried.
	var lines []string
	for line := range strings.Lines(dynlib.Text(buf[:])) {
		if _, reason, ok := strings.Cut(line, "Reason: "); ok {
			line = reason
		}
		line = strings.TrimSpace(line)
		if line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, " | ")
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	if why := lastError(); why != "" {
		return fmt.Errorf("%s: %w: %s", p.Name, Status(status), why)
	}
	return fmt.Errorf("%s: %w", p.Name, Status(status))
}
