package gpu

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// function returns where a kernel will be, once it is loaded.
func (b *builder) function(k codegen.Kernel) *driver.Function {
	if b.functions[k.Source] == nil {
		b.functions[k.Source], b.kernels = new(driver.Function), append(b.kernels, k)
		if b.opts.Dump != nil {
			fmt.Fprintf(b.opts.Dump, "== kernel %d\n%s\n", len(b.functions)-1, k.Source)
		}
	}
	return b.functions[k.Source]
}

// startCompiling compiles, side by side, the kernels that are new. The function that it returns waits for them, and
// loads them.
func (b *builder) startCompiling() (finish func() error) {
	kernels := b.kernels
	b.kernels = nil
	binaries, errs, turns := make([]nvrtc.Binary, len(kernels)), make([]error, len(kernels)), make(chan struct{}, b.device.threads)
	var group sync.WaitGroup
	for i, k := range kernels {
		group.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			if errs[i] = b.ctx.Err(); errs[i] == nil {
				binaries[i], errs[i] = nvrtc.Cached(codegen.Source(k.Source, b.device.sm()))
			}
		})
	}
	return func() error {
		group.Wait()
		err := cmp.Or(errs...)
		for i := 0; i < len(kernels) && err == nil; i++ {
			err = b.device.main.Do(func(*cuda.Raw) error {
				return binaries[i].Use(func(binary nvrtc.Binary) error { return b.load(kernels[i], binary.Cubin) })
			})
		}
		return err
	}
}

func (b *builder) load(k codegen.Kernel, cubin []byte) error {
	module, err := driver.LoadModule(cubin)
	if err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, module.Unload)
	function := b.functions[k.Source]
	if *function, err = module.Function(codegen.Entry); err != nil || k.Shared == 0 {
		return err
	}
	return function.AllowShared(k.Shared)
}
