package comm

import (
	"context"
	"sync"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// sharedSlots is where the workers of one process show each other their buffers.
type sharedSlots struct {
	size int

	mu      sync.Mutex
	current *exchange // that is filling
}

// exchange holds every rank's part of one collective.
type exchange struct {
	parts   [][]backend.Part // by rank
	arrived int
	full    chan struct{}
	working sync.WaitGroup
}

// memory is the transport inside a process.
type memory struct {
	slots *sharedSlots
	rank  int
}

// exchange waits for all ranks, and then has each do its share of the work on everyone's parts. An exchange that has
// filled is completed, so nobody's memory is touched after its call has returned.
func (m memory) exchange(ctx context.Context, own []backend.Part, work func(all [][]backend.Part)) error {
	t := m.slots
	t.mu.Lock()
	if t.current == nil {
		t.current = &exchange{parts: make([][]backend.Part, t.size), full: make(chan struct{})}
		t.current.working.Add(t.size)
	}
	r := t.current
	r.parts[m.rank] = own
	r.arrived++
	if r.arrived == t.size {
		t.current = nil
		close(r.full)
	}
	t.mu.Unlock()
	select {
	case <-r.full:
	case <-ctx.Done():
		if t.withdraw(r) {
			return ctx.Err()
		}
	}
	work(r.parts)
	r.working.Done()
	r.working.Wait()
	return nil
}

func (t *sharedSlots) withdraw(r *exchange) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r != t.current {
		return false
	}
	r.arrived--
	return true
}

func (m memory) allReduce(ctx context.Context, op Op, parts []backend.Part) error {
	return m.exchange(ctx, parts, func(all [][]backend.Part) {
		for i, p := range parts {
			combiners[p.DType](op, all, i, m.rank)
		}
	})
}

var combiners = map[ir.DType]func(op Op, all [][]backend.Part, part, rank int){
	ir.I32: combine[int32], ir.I64: combine[int64], ir.F32: combine[float32], ir.F64: combine[float64],
}

// combine reduces one rank's share of a part in the order of the ranks, a block that stays in cache at a time.
func combine[T int32 | int64 | float32 | float64](op Op, all [][]backend.Part, part, rank int) {
	const block = 4096
	first := raw.As[T](all[0][part].Data)
	end := len(first) * (rank + 1) / len(all)
	for at := len(first) * rank / len(all); at < end; at += block {
		total := first[at:min(at+block, end)]
		for _, other := range all[1:] {
			fold(op, total, raw.As[T](other[part].Data)[at:][:len(total)])
		}
		for _, other := range all[1:] {
			copy(raw.As[T](other[part].Data)[at:], total)
		}
	}
}

func fold[T int32 | int64 | float32 | float64](op Op, total, terms []T) {
	total = total[:len(terms)]
	switch op {
	case Sum:
		for i, x := range terms {
			total[i] += x
		}
	case Max:
		for i, x := range terms {
			total[i] = max(total[i], x)
		}
	case Min:
		for i, x := range terms {
			total[i] = min(total[i], x)
		}
	}
}

func (m memory) broadcast(ctx context.Context, data []byte, root int) error {
	return m.exchange(ctx, []backend.Part{{Data: data}}, func(all [][]backend.Part) {
		if m.rank != root {
			copy(data, all[root][0].Data)
		}
	})
}

func (m memory) allGather(ctx context.Context, data []byte) error {
	return m.exchange(ctx, []backend.Part{{Data: data}}, func(all [][]backend.Part) {
		share := len(data) / len(all)
		for rank, other := range all {
			if rank != m.rank {
				copy(data[rank*share:], other[0].Data[rank*share:][:share])
			}
		}
	})
}

func (memory) close(bool) error { return nil }
