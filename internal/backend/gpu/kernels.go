package gpu

import (
	"fmt"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// function is a generated kernel on its way to the GPU.
type function struct {
	driver.Function
	shared   int
	compiled chan struct{} // closed once binary or err is set
	binary   nvrtc.Binary
	loaded   bool
	err      error
}

// function starts to compile a kernel, unless it has already.
func (b *builder) function(k codegen.Kernel) *function {
	if f := b.functions[k.Source]; f != nil {
		return f
	}
	f := &function{shared: k.Shared, compiled: make(chan struct{})}
	b.functions[k.Source] = f
	if b.opts.Dump != nil {
		fmt.Fprintf(b.opts.Dump, "== kernel %d\n%s\n", len(b.functions)-1, k.Source)
	}
	go func() {
		b.turns <- struct{}{}
		defer func() { <-b.turns; close(f.compiled) }()
		f.err = b.ctx.Err()
		if f.err == nil {
			f.binary, f.err = nvrtc.Cached(k.For(b.device.sm()))
		}
	}()
	return f
}

// load waits for functions to compile, and loads them. One that fails has its err set.
func (b *builder) load(functions []*function) {
	for _, f := range functions {
		<-f.compiled
		if f.err != nil || f.loaded {
			continue
		}
		f.err = b.device.main.Do(func(*cuda.Raw) error {
			return f.binary.Use(func(binary nvrtc.Binary) error { return b.loadModule(f, binary.Cubin) })
		})
		f.loaded, f.binary = true, nvrtc.Binary{}
	}
}

func (b *builder) loadModule(f *function, cubin []byte) error {
	module, err := driver.LoadModule(cubin)
	if err != nil {
		return err
	}
	b.cleanups = append(b.cleanups, module.Unload)
	f.Function, err = module.Function(codegen.Entry)
	if err != nil || f.shared == 0 {
		return err
	}
	return f.AllowShared(f.shared)
}

// generated returns the candidate that launches a kernel of ours. lead, if set, adds the arguments that come before
// its buffers.
func (b *builder) generated(k codegen.Kernel, lead func(q *queue) error) *candidate {
	f, overlap := b.function(k), b.device.sm() >= 90 && !b.opts.Unfused
	return &candidate{scratch: k.Scratch, counters: k.Counters, functions: []*function{f},
		launch: func(q *queue) error {
			q.args.Reset()
			if lead != nil {
				if err := lead(q); err != nil {
					return err
				}
			}
			for _, buffer := range k.Buffers {
				q.args.Pointer(q.address(buffer.Storage))
			}
			q.args.Pointer(q.scratch)
			q.args.Pointer(q.counters)
			config := driver.Config{Grid: [3]int{k.Blocks}, Block: [3]int{k.Threads}, Shared: k.Shared}
			config.Overlap = overlap && q.followsKernel
			return f.Launch(q.handle(), config, &q.args)
		}}
}

// addresses returns a lead for [builder.generated] that passes the addresses of some operands.
func addresses(operands ...compiler.Operand) func(q *queue) error {
	return func(q *queue) error {
		for _, o := range operands {
			q.args.Pointer(q.operand(o))
		}
		return nil
	}
}

// kernels returns what runs fused kernels that do not depend on each other, in as few launches as hold their buffers.
func (b *builder) kernels(kernels []*loop.Kernel) *candidate {
	var launches []*candidate
	for len(kernels) > 0 {
		n, buffers := 0, 0
		for ; n < len(kernels) && buffers <= compiler.BundleBuffers; n++ {
			buffers += len(kernels[n].Buffers(loop.Load)) + len(kernels[n].Buffers(loop.Store))
		}
		launches = append(launches, b.generated(codegen.Generate(kernels[:n], b.codeTarget()), nil))
		kernels = kernels[n:]
	}
	return inTurn(launches...)
}
