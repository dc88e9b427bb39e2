package compiler

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// A step that works in more than largeStep bytes saves up to a sixth of them unasked, on values that take only a few
// passes over memory to compute again, such as activations and norms.
const largeStep, cheapPasses = 8 << 30, 4

func saveCheaply(g *ir.Graph, t *Target) *ir.Graph {
	bytes := 0
	for _, n := range g.Nodes {
		bytes += n.Size() * n.DType.Size() * btoi(n.Gradient)
	}
	if bytes < largeStep {
		return g
	}
	m := newMemoryModel(g, t)
	peak, _, _ := m.run(0)
	if peak < largeStep {
		return g
	}
	m.choose(peak-peak/6, cheapPasses)
	return m.apply(g)
}

// saveMemory lowers the peak of a step's working memory by as much as it is asked to, by computing again in the
// backward pass what that would keep from the forward one. It takes first what saves most for its time.
func saveMemory(g *ir.Graph, t *Target) *ir.Graph {
	request := t.saving
	if request == nil || request.Bytes <= 0 {
		return g
	}
	m := newMemoryModel(g, t)
	peak, _, time := m.run(0)
	m.choose(max(peak-int(request.Bytes), 0), math.Inf(1))
	lower, _, longer := m.run(0)
	request.Bytes, request.Saved, request.Time = 0, request.Saved+int64(peak-lower), longer/time-1
	return m.apply(g)
}

// apply gives the backward pass copies of the values that were dropped.
func (m *memoryModel) apply(g *ir.Graph) *ir.Graph {
	redone := map[*ir.Node]bool{} // it is a dropped value, or is computed from one without being stored
	for _, n := range g.Nodes {
		if v := m.values[n]; v != nil {
			redone[n] = v.again && !v.late
		} else if n.Op != ir.OpComposite {
			redone[n] = !m.late[n] && slices.ContainsFunc(n.In, func(x *ir.Node) bool { return redone[x] })
		}
	}
	return computeAgain(g, func(reader, x *ir.Node, forCopy bool) bool {
		// What a copy shared with its original would be stored for the two, if it is not yet.
		unstored := forCopy && m.values[x] == nil && len(x.In) > 0 && !m.late[x]
		return m.late[reader] && (redone[x] || unstored)
	})
}

// value is a tensor that has memory.
type value struct {
	maker       *task
	bytes       int
	late        bool // it is made in the backward pass, or after
	kept, fixed bool // that pass reads it; it must not be computed again
	again       bool // that pass gets a copy

	// In one run of the model: when it and its copy are made, and last read.
	spans [2][2]int
}

// task is a kernel or a call.
type task struct {
	reads, writes []*value
	late          bool
	time          float64
}

// memoryModel guesses a step's memory and time from its graph.
type memoryModel struct {
	tasks  []*task
	values map[*ir.Node]*value
	all    []*value
	late   map[*ir.Node]bool

	clock   int
	time    float64
	changes []int // of the bytes in use, at each tick
}

func newMemoryModel(g *ir.Graph, t *Target) *memoryModel {
	m := &memoryModel{values: map[*ir.Node]*value{}, late: map[*ir.Node]bool{}}
	stored, loads, tasks := chooseStored(g, true, t.BF16), map[*ir.Node][]*value{}, map[*ir.Node]*task{}
	for _, n := range g.Nodes {
		var reads []*value
		m.late[n] = (n.Gradient || n.Again) && len(n.In) > 0
		for _, x := range n.In {
			m.late[n], reads = m.late[n] || m.late[x], merged(reads, loads[x])
		}
		if n.Op == ir.OpEq && n.In[0].DType.IsFloat() { // a copy may round otherwise than what it is compared with
			pin(reads, n)
		}
		d, isStored := stored[n]
		if !isStored && n.Op != ir.OpComposite {
			loads[n] = reads
			continue
		}
		maker := &task{reads: reads, late: m.late[n]}
		if n.Op == ir.OpResult {
			maker = tasks[n.In[0]]
		} else if len(n.In) > 0 {
			maker.time, tasks[n], m.tasks = t.flops(n)/t.FlopsPerByte, maker, append(m.tasks, maker)
		}
		if isStored {
			v := &value{maker: maker, bytes: n.Size() * d.Size(), late: m.late[n], fixed: !repeatable(n)}
			m.values[n], loads[n], m.all, maker.writes = v, []*value{v}, append(m.all, v), append(maker.writes, v)
		}
	}
	m.settle(g)
	return m
}

func (t *Target) flops(n *ir.Node) float64 {
	if n.Op != ir.OpMatMul && n.Op != ir.OpComposite {
		return 0
	}
	claim, _ := t.claim(n)
	return claim.Flops
}

func merged(a, b []*value) []*value {
	for _, v := range b {
		if !slices.Contains(a, v) {
			a = append(a, v)
		}
	}
	return a
}

// pin fixes what a test for equality reads, unless that is with a constant.
func pin(reads []*value, test *ir.Node) {
	for _, v := range reads {
		v.fixed = v.fixed || !slices.ContainsFunc(test.In, func(x *ir.Node) bool { return x.Base().Op == ir.OpConst })
	}
}

// settle adds each task's traffic to its time, and leaves out of the memory what is not in the arena. A value that the
// backward pass does not read is made again for whatever needs it.
func (m *memoryModel) settle(g *ir.Graph) {
	for _, t := range m.tasks {
		bytes := 0
		for _, v := range slices.Concat(t.reads, t.writes) {
			bytes += v.bytes
		}
		t.time = max(t.time, float64(bytes))
		for _, v := range t.reads {
			v.kept = v.kept || t.late
		}
	}
	for _, n := range g.Roots() {
		m.values[n.Base()].bytes, m.values[n.Base()].fixed = 0, true
	}
	for n, v := range m.values {
		v.bytes, v.again = v.bytes*min(len(n.In), 1), !v.kept && !v.fixed && !v.late
	}
}

// do runs a task, as the first or the second copy.
func (m *memoryModel) do(t *task, number int) {
	copyOf := func(v *value) int { return btoi(v.again && (t.late || number == 1)) }
	for _, v := range t.reads {
		if copyOf(v) == 1 && v.spans[1][0] == 0 {
			m.do(v.maker, 1)
		}
	}
	m.clock, m.time = m.clock+1, m.time+t.time
	for _, v := range t.reads {
		v.spans[copyOf(v)][1] = m.clock
	}
	for _, v := range t.writes {
		v.spans[number] = [2]int{m.clock, m.clock}
	}
}

// run returns the peak of the memory, the sum over time of what is above a limit, and the time.
func (m *memoryModel) run(limit int) (peak int, excess, time float64) {
	for _, v := range m.all {
		v.spans = [2][2]int{}
	}
	m.clock, m.time = 0, 0
	for _, t := range m.tasks {
		m.do(t, 0)
	}
	m.changes = append(m.changes[:0], make([]int, m.clock+2)...)
	for _, v := range m.all {
		for _, span := range v.spans {
			if span[0] > 0 {
				m.changes[span[0]] += v.bytes
				m.changes[span[1]+1] -= v.bytes
			}
		}
	}
	bytes := 0
	for _, change := range m.changes {
		bytes += change
		peak, excess = max(peak, bytes), excess+float64(max(bytes-limit, 0))
	}
	return peak, excess, m.time
}

// choose drops values until the memory is within a limit, or dropping more would not help. None may take longer than
// some number of passes over itself. A value's gain changes as others are dropped, so the best is weighed again before
// it is taken.
func (m *memoryModel) choose(limit int, passes float64) {
	type candidate struct {
		*value
		gain float64
	}
	peak, excess, time := m.run(limit)
	weigh := func(v *value) candidate {
		v.again = true
		_, less, longer := m.run(limit)
		v.again = false
		if longer-time > passes*float64(v.bytes) {
			return candidate{v, 0}
		}
		return candidate{v, (excess - less) / max(longer-time, 1)}
	}
	better := func(a, b candidate) int { return cmp.Compare(b.gain, a.gain) }
	for progress := true; progress && excess > 0; {
		var queue []candidate
		const negligible = 1 << 14 // as a share of the peak
		for _, v := range m.all {
			if v.kept && !v.again && !v.fixed && !v.late && v.bytes > peak/negligible {
				queue = append(queue, weigh(v))
			}
		}
		slices.SortStableFunc(queue, better)
		for progress = false; len(queue) > 0 && queue[0].gain > 0 && excess > 0; {
			const nearly = 0.8
			best := weigh(queue[0].value)
			queue = queue[1:]
			if best.gain > 0 && (len(queue) == 0 || best.gain >= nearly*queue[0].gain) {
				best.again, progress = true, true
				_, excess, time = m.run(limit)
			} else {
				at, _ := slices.BinarySearchFunc(queue, best, better)
				queue = slices.Insert(queue, at, best)
			}
		}
	}
}
