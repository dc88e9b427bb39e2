package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/driver"
)

// A loop's time goes to starting kernels and fetching weights. So its products run on a kernel of our own, which
// fetches the weight ahead and takes in the kernel that follows.

// part is one launch of a loop's body.
type part struct {
	launch       launcher
	endsInKernel bool
}

// binder takes a product's operands from where they are now, and returns the launcher that uses them.
type binder func(q *queue) launcher

// joinProducts returns the launches of a loop's body. If the last is a product that the first reads at the next step,
// as in a gradient, then turn stands for the two.
func (b *builder) joinProducts(scan *ir.Scan, steps []*compiler.Step) (parts []part, turn binder) {
	for i := 0; i < len(steps); i++ {
		s := steps[i]
		p, ok := b.recurrentProduct(scan, s)
		var bind binder
		if ok && i+1 < len(steps) {
			joined := p
			joined.Stored = p.Result.Storage.Place != loop.Arena || slices.ContainsFunc(steps[i+2:], func(x *compiler.Step) bool { return x.Reads(p.Result) })
			if bind = b.joined(s, joined, steps[i+1]); bind != nil {
				i++
			}
		}
		if ok && bind == nil {
			bind = b.product(s, p)
			if at := p.Result.Storage; i > 0 && i == len(steps)-1 && at.Place == loop.Output && at.Index < scan.States && !scan.Brief {
				p.Result = inputOf(steps[0], at.Index)
				turn = b.joined(s, p, steps[0])
			}
		}
		if bind == nil {
			parts = append(parts, part{b.launchers[s], endsInKernel(s)})
		} else {
			parts = append(parts, part{func(q *queue) error { return bind(q)(q) }, true})
		}
	}
	return parts, turn
}

// recurrentProduct describes a step, if it is a tf32 product by a weight that is the same all through a loop.
func (b *builder) recurrentProduct(scan *ir.Scan, s *compiler.Step) (codegen.Product, bool) {
	if b.device.sm() < 90 || b.opts.Unfused || scan.States == 0 || s.Call == nil || s.Call.Op != ir.OpMatMul || len(s.In) != 2 ||
		s.Call.Rank() != 2 || s.Call.In[0].DType != ir.F32 || s.Call.Precision == ir.PrecisionFP32 {
		return codegen.Product{}, false
	}
	input, weight := s.In[0], s.In[1]
	at := weight.Buffer.Storage
	return codegen.Product{
			Rows: input.Shape[0], Inner: input.Shape[1], Columns: weight.Shape[1],
			InputRow: input.Strides[0], WeightRow: weight.Strides[0], WeightColumn: weight.Strides[1],
			Aligned: min(alignment(input), alignment(weight)) >= vectorBytes, Result: s.Out[0].Buffer, Stored: true,
		}, input.Strides[1] == 1 && at.Place == loop.Input && at.Index >= scan.States+scan.Sequences &&
			max(input.Buffer.Len, weight.Buffer.Len) < 1<<30
}

// inputOf returns the buffer as which a step's kernel reads one of the body's inputs, or nil.
func inputOf(s *compiler.Step, index int) *loop.Buffer {
	for _, k := range s.Kernels {
		for _, b := range k.Buffers(loop.Load) {
			if b.Storage.Place == loop.Input && b.Storage.Index == index {
				return b
			}
		}
	}
	return nil
}

// joined returns the launcher of a product together with the step that reads it, or nil if they cannot be one kernel.
func (b *builder) joined(s *compiler.Step, p codegen.Product, then *compiler.Step) binder {
	if len(then.Kernels) != 1 || p.Result == nil || !then.Reads(p.Result) {
		return nil
	}
	p.Then = then.Kernels[0]
	input := s.In[0].Buffer.Storage
	if slices.ContainsFunc(p.Then.Buffers(loop.Store), func(out *loop.Buffer) bool { // while other blocks still read it
		at := out.Storage
		return at.Place == loop.Arena && input.Place == loop.Arena && at.Index < input.Index+input.Bytes && input.Index < at.Index+at.Bytes
	}) {
		return nil
	}
	return b.product(s, p)
}

func (b *builder) product(s *compiler.Step, p codegen.Product) binder {
	k, ok := p.Generate(b.codeTarget())
	if !ok {
		return nil
	}
	function := b.function(k)
	return func(q *queue) launcher {
		input, weight := q.operand(s.In[0]), q.operand(s.In[1])
		return func(q *queue) error {
			q.args.Reset()
			q.args.Pointer(input)
			q.args.Pointer(weight)
			for _, storage := range k.Storages {
				q.args.Pointer(q.address(storage))
			}
			config := driver.Config{Grid: [3]int{k.Blocks}, Block: [3]int{k.Threads}, Shared: k.Shared, Overlap: q.followsKernel}
			return function.Launch(q.handle(), config, &q.args)
		}
	}
}
