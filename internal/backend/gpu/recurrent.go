package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// A loop's time goes to starting kernels and fetching weights. So its tf32 products by a weight that is the same all
// through it run on a kernel of our own, which fetches the weight ahead.

func (b *builder) recurrent(s *compiler.Step, _ []byte) ([]*candidate, error) {
	k, ok := b.recurrentKernel(s)
	if !ok {
		return nil, nil
	}
	return []*candidate{b.generated(k, addresses(s.In...))}, nil
}

func (b *builder) recurrentKernel(s *compiler.Step) (codegen.Kernel, bool) {
	if b.loop == nil || b.loop.States == 0 || b.device.sm() < 90 || b.opts.Unfused || !s.Call.IsPlainProduct() ||
		s.Call.Rank() != 2 || s.Call.In[0].DType != ir.F32 || s.Call.Precision == ir.PrecisionFP32 {
		return codegen.Kernel{}, false
	}
	input, weight := s.In[0], s.In[1]
	at := weight.Buffer.Storage
	if input.Strides[1] != 1 || at.Place != loop.Input || at.Index < b.loop.States+b.loop.Sequences ||
		max(input.Buffer.Len, weight.Buffer.Len) >= 1<<30 {
		return codegen.Kernel{}, false
	}
	return codegen.Recurrent{
		Rows: input.Shape[0], Inner: input.Shape[1], Columns: weight.Shape[1],
		InputRow: input.Strides[0], WeightRow: weight.Strides[0], WeightColumn: weight.Strides[1],
		Aligned: min(alignment(input), alignment(weight)) >= vectorBytes,
		Result:  s.Out[0].Buffer, Stored: !s.ResultInRegisters, Epilogue: s.Epilogue,
	}.Generate(b.codeTarget())
}

// wrapAround serves a body that ends with a product whose result its first kernel reads at the next step, as a gradient
// does. That kernel is then the product's epilogue. The function takes the product's operands from where they are at
// one step, and returns the launcher of the two for the next. It is nil for any other body.
func (b *builder) wrapAround(steps []*compiler.Step) func(q *queue) launcher {
	if len(steps) < 2 || b.loop.DoubleBuffered {
		return nil
	}
	first, last := steps[0], *steps[len(steps)-1]
	// An operand in the arena would be written over by the next step, while other blocks still read it.
	if last.Call == nil || last.Epilogue != nil || len(first.Kernels) != 1 ||
		last.In[0].Buffer.Storage.Place == loop.Arena {
		return nil
	}
	state, loads := last.Out[0].Buffer.Storage, first.Kernels[0].Buffers(loop.Load)
	i := slices.IndexFunc(loads, func(b *loop.Buffer) bool {
		return b.Storage.Place == loop.Input && b.Storage.Index == state.Index
	})
	if state.Place != loop.Output || state.Index >= b.loop.States || i < 0 {
		return nil
	}
	last.Out, last.Epilogue = []compiler.Operand{{Buffer: loads[i]}}, first.Kernels[0]
	k, ok := b.recurrentKernel(&last)
	if !ok {
		return nil
	}
	joined := b.generated(k, func(q *queue) error {
		q.args.Pointer(q.carried[0])
		q.args.Pointer(q.carried[1])
		return nil
	})
	b.load(joined.functions)
	if joined.compileError() != nil {
		return nil
	}
	return func(q *queue) launcher {
		q.carried = [2]uintptr{q.operand(last.In[0]), q.operand(last.In[1])}
		return joined.launch
	}
}
