package cuda

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// Kernel is a GPU function that belongs to no context, so it can be a package's variable. Each context loads it
// on its first launch there, and keeps it until it closes.
type Kernel struct {
	name     string
	launchOp string
	declared []param                            // nil if its text does not tell
	build    func(sm int) (nvrtc.Binary, error) // whose image may be PTX too, and which has one symbol

	mu sync.Mutex // held while loading
}

// A KernelOption configures [NewKernel].
type KernelOption struct{ set func(*kernelOptions) }

type kernelOptions struct{ flags []string }

// CompilerFlags passes options to NVRTC, such as "-DTILE=32", "--use_fast_math" or "-I/usr/local/cuda/include".
func CompilerFlags(flags ...string) KernelOption {
	return KernelOption{func(o *kernelOptions) { o.flags = append(o.flags, flags...) }}
}

// NewKernel returns the __global__ function of that name in CUDA C++ source. It need not be extern "C", and the
// name may pick a template's instance: "scale<float>". NVRTC compiles it for each kind of GPU that needs it, and
// the result is cached on disk. An error, with the compiler's log, comes from [Context.Load] or the first launch.
func NewKernel(name, source string, opts ...KernelOption) *Kernel {
	flags := apply(kernelOptions{}, opts).flags
	compiled := map[int]nvrtc.Binary{}
	return newKernel(name, parseC(name, source), func(sm int) (_ nvrtc.Binary, err error) {
		bin, ok := compiled[sm]
		if !ok {
			bin, err = nvrtc.Cached(nvrtc.Source{Code: source, SM: sm, Options: flags, Kernels: []string{name}})
			if err != nil {
				return bin, err
			}
			compiled[sm] = bin
		}
		return bin, nil
	})
}

// NewKernelPTX returns the entry of that name in PTX. The driver compiles it, and refuses PTX that is newer than
// itself.
func NewKernelPTX(name, ptx string) *Kernel {
	return newKernel(name, parsePTX(name, ptx), func(int) (nvrtc.Binary, error) {
		if !strings.Contains(ptx, ".version") {
			return nvrtc.Binary{}, errors.New("the text is not PTX: it has no .version")
		}
		return nvrtc.Binary{Cubin: []byte(ptx), Symbols: []string{name}}, nil
	})
}

// NewKernelCubin returns the kernel with that linker name in a cubin, which suits one kind of GPU.
// It keeps a copy of the cubin.
func NewKernelCubin(name string, cubin []byte) *Kernel {
	cubin = slices.Clone(cubin)
	return newKernel(name, nil, func(int) (nvrtc.Binary, error) {
		return nvrtc.Binary{Cubin: cubin, Symbols: []string{name}}, checkCubin(cubin)
	})
}

func newKernel(name string, declared []param, build func(sm int) (nvrtc.Binary, error)) *Kernel {
	return &Kernel{name: name, launchOp: "Launch " + name, declared: declared, build: build}
}

// checkCubin makes sure that an ELF file's tables are there: the driver takes no length, and would read past the end.
func checkCubin(cubin []byte) error {
	const headerSize = 64
	if len(cubin) < headerSize || !bytes.HasPrefix(cubin, []byte("\x7fELF")) {
		return errors.New("the data is not a cubin: it has no ELF header")
	}
	le, size := binary.LittleEndian, uint64(len(cubin))
	// Where the ELF header describes the program headers, and the section headers.
	for _, at := range []struct{ offset, entrySize, count int }{{32, 54, 56}, {40, 58, 60}} {
		offset := le.Uint64(cubin[at.offset:])
		length := uint64(le.Uint16(cubin[at.entrySize:])) * uint64(le.Uint16(cubin[at.count:]))
		if offset > size || length > size-offset {
			return errors.New("the cubin is cut short")
		}
	}
	return nil
}

// A function is a kernel loaded in one context.
type function struct {
	module     driver.Module
	handle     driver.Function
	params     []param // nil if unknown
	maxThreads int

	mu     sync.Mutex
	shared atomic.Int64 // the dynamic shared memory that it has been allowed
}

// Load compiles and loads kernel now, so that its first launch neither waits for that nor fails by it.
func (c *Context) Load(kernel *Kernel) error {
	return c.run("Load", func(*call) error {
		_, err := c.function(kernel)
		return err
	})
}

func (c *Context) function(kernel *Kernel) (*function, error) {
	if f, ok := c.kernels.Load(kernel); ok {
		return f.(*function), nil
	}
	if kernel == nil || kernel.build == nil {
		return nil, errors.New("the kernel is nil")
	}
	kernel.mu.Lock()
	defer kernel.mu.Unlock()
	if f, ok := c.kernels.Load(kernel); ok {
		return f.(*function), nil
	}
	bin, err := kernel.build(c.device.sm())
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", kernel.name, err)
	}
	f := new(function)
	err = bin.Use(func(bin nvrtc.Binary) (err error) {
		f.module, err = driver.LoadModule(bin.Cubin)
		if err != nil {
			return fmt.Errorf("kernel %s on compute capability %d.%d: %w",
				kernel.name, c.device.Major, c.device.Minor, err)
		}
		if err := f.inspect(bin.Symbols[0], kernel.declared); err != nil {
			return cmp.Or(err, f.module.Unload())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	c.kernels.Store(kernel, f)
	return f, nil
}

func (f *function) inspect(symbol string, declared []param) (err error) {
	f.handle, err = f.module.Function(symbol)
	if errors.Is(err, driver.ErrNotFound) {
		return fmt.Errorf("the module has no kernel %s; one that is not extern \"C\" goes by its mangled name", symbol)
	} else if err != nil {
		return err
	}
	f.maxThreads, err = f.handle.MaxThreads()
	if err != nil {
		return err
	}
	sizes, err := f.handle.ParamSizes()
	if errors.Is(err, driver.ErrMissing) {
		f.params = declared
		return nil
	}
	f.params = withSizes(declared, sizes)
	return err
}

// allowShared raises the kernel's limit on dynamic shared memory if it is below size.
func (f *function) allowShared(size int) error {
	if int64(size) <= f.shared.Load() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if int64(size) > f.shared.Load() {
		if err := f.handle.AllowShared(size); err != nil {
			return fmt.Errorf("%d bytes of dynamic shared memory, besides the kernel's own: %w", size, err)
		}
		f.shared.Store(int64(size))
	}
	return nil
}
