package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// recompute has a kernel work a value out again, rather than load it from the kernel just before, where that moves
// fewer bytes. It is so when the two read the same tensors anyway, as the passes of a normalisation's gradient do.
func (p *planner) recompute() error {
	a, kept := p.numberSteps(), map[*loop.Buffer]bool{}
	for _, u := range p.updates {
		kept[u.value] = true
	}
	for _, writer := range p.Steps {
		if !writer.single() || writer.tiny() {
			continue
		}
		for _, b := range writer.writes {
			if len(a.readers[b]) != 1 || len(a.writers[b]) != 1 || kept[b] || b.Storage.Place != loop.Arena {
				continue
			}
			reader := a.readers[b][0]
			if !reader.single() || reader.tied == b || reader.index-writer.index > nearby {
				continue
			}
			part := writer.Kernels[0].Part(b)
			if part == nil {
				continue
			}
			more := 0
			for _, source := range part.Buffers(loop.Load) {
				if !slices.Contains(reader.reads, source) {
					more += source.Bytes()
				}
			}
			if 2*more >= 3*b.Bytes() { // a store and a load are saved, but arithmetic is not free
				continue
			}
			if merged, _ := loop.Merge(part, reader.Kernels[0]); merged != nil {
				reader.Kernels[0] = merged.Prune(func(stored *loop.Buffer) bool { return stored != b })
				for _, source := range reader.refresh().reads {
					if !slices.Contains(a.readers[source], reader) {
						a.readers[source] = append(a.readers[source], reader)
					}
				}
			}
		}
	}
	p.dropUnread()
	return nil
}
