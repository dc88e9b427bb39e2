package compiler

import (
	"cmp"
	"slices"
	"sort"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// fillsDevice is how long a step is, in microseconds, that gains nothing from another beside it.
const fillsDevice = 120

// cost guesses a step's time, in microseconds on a large GPU. Only its size beside others' matters.
func (p *planner) cost(s *Step) float64 {
	bytes, flops := 0, 0.0
	for _, b := range slices.Concat(s.reads, s.writes) {
		bytes += b.Bytes()
	}
	if s.Call != nil {
		claim, _ := p.target.claim(s.Call)
		flops = claim.Flops
	}
	return 3 + max(float64(bytes)/3e6, flops/4e8)
}

func (p *planner) lowOccupancy(s *Step) bool {
	if s.Call == nil {
		return false
	}
	claim, _ := p.target.claim(s.Call)
	return claim.LowOccupancy
}

// undoesSaving reports whether a step, if it ran beside others, would hold a fair part of the memory that was saved.
func (p *planner) undoesSaving(s *Step) bool {
	saving := p.target.saving
	return saving != nil && saving.Saved > 0 && slices.ContainsFunc(s.Storages(), func(x *loop.Storage) bool {
		return x.Place == loop.Arena && 16*int64(x.Bytes) >= saving.Saved
	})
}

// orderByTime sorts the steps by when they could start, if there are several of low occupancy. Those then run side
// by side as a wave, such as the layers of a recurrent stack. It returns them, and the steps that they wait for.
func (p *planner) orderByTime() (urgent map[*Step]bool) {
	first := slices.IndexFunc(p.Steps, p.lowOccupancy)
	if first < 0 || !slices.ContainsFunc(p.Steps[first+1:], p.lowOccupancy) {
		return nil
	}
	start, behind, urgent := map[*Step]float64{}, map[*Step]bool{}, map[*Step]bool{}
	for _, s := range p.Steps {
		behind[s] = p.lowOccupancy(s)
		for _, pred := range s.preds {
			start[s], behind[s] = max(start[s], start[pred]+p.cost(pred)), behind[s] || behind[pred]
		}
	}
	earlier := func(a, b *Step) int { return cmp.Compare(start[a], start[b]) }
	for _, s := range slices.Backward(p.Steps) {
		urgent[s] = p.lowOccupancy(s) || slices.ContainsFunc(s.succs, func(x *Step) bool { return urgent[x] })
		if !behind[s] && len(s.succs) > 0 { // any sooner, and its results would only wait in memory
			start[s] = start[slices.MinFunc(s.succs, earlier)] - p.cost(s)
		}
	}
	slices.SortStableFunc(p.Steps, earlier)
	drift := p.waveDrift(start)
	for i, s := range p.Steps {
		end := start[s] + p.cost(s) + drift
		s.index, s.beside = i, sort.Search(len(p.Steps), func(j int) bool { return start[p.Steps[j]] >= end })-i-1
	}
	return urgent
}

// waveDrift returns about how far from its guess a step may start: the time of one of low occupancy, if any two of
// those overlap. A loop and its gradient alone do not.
func (p *planner) waveDrift(start map[*Step]float64) float64 {
	loops := slices.DeleteFunc(slices.Clone(p.Steps), func(s *Step) bool { return !p.lowOccupancy(s) })
	for i, s := range loops[1:] {
		if start[s] < start[loops[i]]+p.cost(loops[i]) {
			return p.cost(loops[0])
		}
	}
	return 0
}

// longestChain returns the steps on the path that takes the most time.
func (p *planner) longestChain() map[*Step]bool {
	ahead := make([]float64, len(p.Steps)) // the longest time from each step's start to the end
	longest := func(steps []*Step) *Step {
		var best *Step
		for _, s := range steps {
			if best == nil || ahead[s.index] > ahead[best.index] {
				best = s
			}
		}
		return best
	}
	for _, s := range slices.Backward(p.Steps) {
		ahead[s.index] = p.cost(s) * float64(btoi(!s.Collective()))
		if len(s.succs) > 0 {
			ahead[s.index] += ahead[longest(s.succs).index]
		}
	}
	chain := map[*Step]bool{}
	for s := longest(p.Steps); s != nil; s = longest(s.succs) {
		chain[s] = true
	}
	return chain
}

// assignLanes gives lane 0 to the longest chain of steps, and the target's other lanes to what can run beside it, such
// as weight gradients and updates beside the backward pass. Then comes a lane for collectives, and as many again for
// a wave. Those, like lane 0, are urgent.
func (p *planner) assignLanes() {
	urgent := p.orderByTime()
	critical, lanes := p.longestChain(), p.target.Lanes
	free, end := make([]float64, 2*lanes+1), make([]float64, len(p.Steps)) // as the steps would run
	// choose returns the lane on which a step starts soonest and, of those, the one that was idle for least.
	choose := func(from, to int, ready float64) int {
		best := from
		for lane := from + 1; lane < to; lane++ {
			if now, other := max(free[lane], ready), max(free[best], ready); now < other ||
				now == other && free[lane] > free[best] {
				best = lane
			}
		}
		return best
	}
	for _, s := range p.Steps {
		ready, cost := 0.0, p.cost(s)
		for _, pred := range s.preds {
			ready = max(ready, end[pred.index])
		}
		switch {
		case s.Collective():
			s.Lane = lanes
		case critical[s] || cost >= fillsDevice && !p.lowOccupancy(s) || p.undoesSaving(s):
		case urgent[s]:
			s.Lane = choose(lanes+1, len(free), ready)
		default:
			s.Lane = choose(1, lanes, ready)
		}
		s.Urgent, end[s.index] = s.Lane == 0 || s.Lane >= lanes, max(free[s.Lane], ready)+cost
		free[s.Lane], p.Lanes = end[s.index], max(p.Lanes, s.Lane+1)
	}
}
