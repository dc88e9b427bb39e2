package compiler

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/loop"
)

const (
	// Alignment is that of every block in the arena, in bytes.
	Alignment = 256
	// slack is for how many steps around its use on a side lane memory is reserved, so that lanes need not wait for
	// each other in order to reuse it.
	slack = 12
)

// block is a storage in the arena, and the steps over which it is reserved.
type block struct {
	*loop.Storage
	first, last int
	firstUse    int
}

func (b block) end() int { return b.Index + (b.Bytes+Alignment-1)/Alignment*Alignment }

// planMemory gives each temporary value an offset in the arena, and each step the others that it must wait for.
func (p *planner) planMemory() error {
	if p.fused {
		p.reuseInputs()
	}
	if p.target.Prepare != nil {
		if err := p.target.Prepare(p.Steps); err != nil {
			return err
		}
	}
	var blocks []block
	known := map[*loop.Storage]int{}
	for i, s := range p.Steps {
		first, last := i-slack/2*min(s.Lane, 1), i+max(slack*min(s.Lane, 1), s.beside)
		for _, storage := range s.Storages() {
			if j, ok := known[storage]; ok {
				blocks[j].last = max(blocks[j].last, last)
			} else if storage.Place == loop.Arena {
				known[storage], blocks = len(blocks), append(blocks, block{storage, first, last, i})
			}
		}
	}
	p.Arena = pack(blocks)
	if p.Lanes > 1 {
		p.synchronise(blocks)
	}
	return nil
}

// Storages returns all the memory that the step touches.
func (s *Step) Storages() []*loop.Storage {
	var storages []*loop.Storage
	for _, b := range slices.Concat(s.reads, s.writes) {
		storages = append(storages, b.Storage)
	}
	if s.Scratch != nil {
		storages = append(storages, s.Scratch)
	}
	return storages
}

// reuseInputs lets a kernel or a collective write its result over an input that nothing needs afterwards.
func (p *planner) reuseInputs() {
	last, lanes, uses := map[*loop.Storage]*Step{}, map[*loop.Storage]int{}, map[*loop.Storage]int{}
	for _, s := range p.Steps {
		for _, storage := range s.Storages() {
			last[storage], lanes[storage] = s, lanes[storage]|1<<s.Lane
		}
		for _, b := range s.writes {
			uses[b.Storage]++
		}
	}
	for _, s := range p.Steps {
		for i := 0; s.Collective() && i < len(s.Out); i++ {
			in, out := s.In[i].Buffer, s.Out[i].Buffer
			from, to := out.Storage, in.Storage
			again := func(o Operand) bool { return o.Buffer.Storage == to }
			if from.Place == loop.Arena && to.Place == loop.Arena && uses[from] == 1 && last[to] == s &&
				s.Attr().(*backend.Collective).Kind == backend.AllReduce &&
				!slices.ContainsFunc(slices.Concat(s.In[:i], s.In[i+1:]), again) {
				out.Storage, last[to], lanes[to] = to, last[from], lanes[to]|lanes[from]
			}
		}
		if !s.single() && s.Epilogue == nil || s.tied != nil {
			continue
		}
		dying := s.reads
		if s.Epilogue != nil && !s.ResultInRegisters {
			dying = append([]*loop.Buffer{s.Out[0].Buffer}, dying...)
		}
		for _, out := range s.writes {
			for _, in := range dying {
				from, to := out.Storage, in.Storage
				shared := slices.ContainsFunc(s.writes, func(b *loop.Buffer) bool { return b != in && b.Storage == to })
				if from.Place == loop.Arena && to.Place == loop.Arena && uses[from] == 1 && !shared && from != to &&
					last[to] == s && lanes[to] == 1<<s.Lane && s.inPlace(out, in) {
					out.Storage, last[to], lanes[to] = to, last[from], lanes[from]
					break
				}
			}
		}
	}
}

// pack places the largest blocks first, each in the lowest gap that is free while it lives. It returns the total.
func pack(blocks []block) (size int) {
	slices.SortStableFunc(blocks, func(a, b block) int { return cmp.Compare(b.Bytes, a.Bytes) })
	var placed []block // by offset
	for _, b := range blocks {
		b.Index = 0
		for _, other := range placed {
			if other.Index >= b.end() {
				break
			}
			if other.first <= b.last && b.first <= other.last {
				b.Index = max(b.Index, other.end())
			}
		}
		i, _ := slices.BinarySearchFunc(placed, b, func(x, y block) int { return cmp.Compare(x.Index, y.Index) })
		placed, size = slices.Insert(placed, i, b), max(size, b.end())
	}
	return size
}

// clock holds, for each lane, one more than the index of a step on it: 0 for none.
type clock []int

func (c clock) advance(to clock) {
	for lane, step := range to {
		c[lane] = max(c[lane], step)
	}
}

// synchronise finds the fewest waits between lanes that keep every use of memory in order.
func (p *planner) synchronise(blocks []block) {
	touched, written := map[*loop.Storage]clock{}, map[*loop.Storage]clock{}
	starting := map[int][]block{}
	for _, b := range blocks {
		starting[b.firstUse] = append(starting[b.firstUse], b)
	}
	mark := func(clocks map[*loop.Storage]clock, storage *loop.Storage, s *Step) {
		if clocks[storage] == nil {
			clocks[storage] = make(clock, p.Lanes)
		}
		clocks[storage][s.Lane] = s.index + 1
	}
	done := make([]clock, len(p.Steps)) // what is known to have finished when each step has
	latest := make([]clock, p.Lanes)
	for _, s := range p.Steps {
		need := make(clock, p.Lanes)
		for _, b := range s.reads {
			need.advance(written[b.Storage])
		}
		for _, b := range s.writes {
			need.advance(touched[b.Storage])
		}
		for _, b := range starting[s.index] {
			for _, earlier := range blocks {
				if earlier.last < b.first && earlier.Index < b.end() && b.Index < earlier.end() {
					need.advance(touched[earlier.Storage])
				}
			}
		}
		known := make(clock, p.Lanes)
		known.advance(latest[s.Lane])
		slices.Sort(need)
		for _, step := range slices.Backward(need) {
			if step > 0 && known[p.Steps[step-1].Lane] < step {
				s.After = append(s.After, p.Steps[step-1])
				known.advance(done[step-1])
			}
		}
		known[s.Lane] = s.index + 1
		done[s.index], latest[s.Lane] = known, known
		for _, storage := range s.Storages() {
			mark(touched, storage, s)
		}
		for _, b := range s.writes {
			mark(written, b.Storage, s)
		}
	}
}
