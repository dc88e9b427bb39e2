package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// Fusion is an offer to a back end, to run a call and the kernel before or after it as one step.
type Fusion struct{ Call, Kernel, Joined *Step }

// fuseEpilogues offers each call the first kernel that reads its result. One that reads the results of several calls is
// offered to the last.
func (p *planner) fuseEpilogues() error {
	return p.fuseCalls(func(f *fuser, call *Step) (kernel *Step, joined Step) {
		result := call.Out[0].Buffer
		// The call waits for all that the kernel does, and so keeps its operands in memory that much longer.
		late := func(pred *Step) bool { return pred.index > call.index+nearby && !pred.tiny() }
		i := slices.IndexFunc(f.readers[result], func(s *Step) bool {
			return s.single() && s.tied == nil && !slices.ContainsFunc(s.preds, late) && f.canMerge(call, s)
		})
		if i < 0 {
			return nil, joined
		}
		kernel, joined = f.readers[result][i], *call
		joined.Epilogue, joined.ResultInRegisters = kernel.Kernels[0], call.tied == nil && f.passesInRegisters(result)
		return kernel, joined
	})
}

// fusePrologues offers each call the kernel that makes its first operand, and that for the call alone.
func (p *planner) fusePrologues() error {
	return p.fuseCalls(func(f *fuser, call *Step) (kernel *Step, joined Step) {
		operand := call.In[0].Buffer
		writers := f.writers[operand]
		if len(writers) != 1 || !writers[0].single() || writers[0].tied != nil || !f.passesInRegisters(operand) {
			return nil, joined
		}
		// No part of the call can wait for what another part stores.
		kernel, joined = writers[0], *call
		joined.In = call.In[1:]
		if slices.ContainsFunc(joined.refresh().reads, kernel.Writes) || !f.canMerge(kernel, call) {
			return nil, joined
		}
		joined.In, joined.Prologue = call.In, kernel.Kernels[0]
		return kernel, joined
	})
}

// passesInRegisters reports whether a buffer would need no memory if its writer and its reader were one step.
func (f *fuser) passesInRegisters(b *loop.Buffer) bool {
	_, updates := f.replaces[b]
	return f.target.InRegisters && len(f.readers[b]) == 1 && b.Storage.Place == loop.Arena && !updates
}

// fuseCalls makes the fusions that offer finds and the back end accepts.
func (p *planner) fuseCalls(offer func(f *fuser, call *Step) (kernel *Step, joined Step)) error {
	if p.target.Accept == nil {
		return nil
	}
	f := p.newFuser()
	for _, s := range p.Steps {
		f.enter(s)
	}
	var fusions []Fusion
	offered := map[*Step]bool{}
	for _, call := range slices.Backward(p.Steps) {
		if call.Call == nil || len(call.Out) != 1 || len(call.In) == 0 {
			continue
		}
		kernel, joined := offer(f, call)
		if kernel != nil && !offered[kernel] && !apartInTime(call, kernel) {
			joined.nodes = slices.Concat(call.nodes, kernel.nodes)
			fusions, offered[kernel] = append(fusions, Fusion{call, kernel, joined.refresh()}), true
		}
	}
	accepted, err := p.target.Accept(fusions)
	if err != nil {
		return err
	}
	for i, fusion := range fusions {
		if call, joined := fusion.Call, fusion.Joined; accepted[i] && f.canMerge(call, fusion.Kernel) {
			call.Prologue, call.Epilogue = joined.Prologue, joined.Epilogue
			call.ResultInRegisters = joined.ResultInRegisters
			f.merge(call, fusion.Kernel)
		}
	}
	f.finish()
	return nil
}
