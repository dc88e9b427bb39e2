package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// translator turns a kernel's instructions into a program's ops.
type translator struct {
	*program
	levels   []level
	valueIDs map[instrLevel]int // the value of each instruction, at its own level and at any that it was broadcast to
	ops      *[]op              // being added to
	once     *[]op              // where a value that stays the same through a pass goes
	uses     [][]int            // for each op in order, the values that it reads and writes
	latest   int                // the value of the op that was last added to ops
	pinned   []bool             // for each value, whether it must outlive the loop that may repeat its last use
}

type instrLevel struct {
	instr int
	level level
}

func translate(p *program) {
	k := p.kernel
	t := &translator{program: p, levels: make([]level, len(k.Code)), valueIDs: map[instrLevel]int{}}
	inner, anywhere, stages := k.Varies(p.inner), k.Varies(ir.Range(len(k.Dims))), k.Stages()
	for i, in := range k.Code {
		switch {
		case inner[i]:
			t.levels[i] = perPoint
		case anywhere[i] || stages[i] > 0 || in.Kind == loop.Store:
			t.levels[i] = perOuter
		}
	}
	stores := func(l level) []int {
		return k.Where(func(i int, in *loop.Instr) bool { return in.Kind == loop.Store && t.levels[i] == l })
	}
	if !p.looped() {
		t.begin(false)
		t.emitStores(k.Where(func(_ int, in *loop.Instr) bool { return in.Kind == loop.Store }))
		t.allocate()
		return
	}

	last := 0 // the pass that stores
	for i, in := range k.Code {
		if in.Kind == loop.Reduce {
			last = max(last, stages[i]-1)
		} else if in.Kind == loop.Store && inner[i] {
			last = max(last, stages[i])
		}
	}
	for stage := range last + 1 {
		reductions := k.Where(func(i int, in *loop.Instr) bool {
			return in.Kind == loop.Reduce && stages[i] == stage+1
		})
		t.begin(true)
		sums := make([]int, len(reductions))
		for j, i := range reductions {
			sums[j] = t.accumulate(i)
		}
		if stage == last {
			t.emitStores(stores(perPoint))
		}
		t.begin(false)
		for j, i := range reductions {
			t.finishReduction(i, sums[j])
		}
		if p.splits > 1 && len(reductions) > 0 {
			t.combineSplits(reductions)
		}
	}
	t.emitStores(stores(perOuter))
	t.allocate()
}

// begin starts a pass. A looped one comes with another before it, for the values that do not change in it.
func (t *translator) begin(looped bool) {
	t.passes = slices.Grow(t.passes, 64) // so that pointers into it stay valid
	t.passes = append(t.passes, pass{})
	t.once = &t.passes[len(t.passes)-1].ops
	if looped {
		t.passes = append(t.passes, pass{looped: true})
	}
	t.ops = &t.passes[len(t.passes)-1].ops
	for key := range t.valueIDs {
		if key.level == perPoint && t.levels[key.instr] != uniform {
			delete(t.valueIDs, key)
		}
	}
}

func (t *translator) newValue(d ir.DType, l level, pinned bool) int {
	t.values, t.pinned = append(t.values, value{class: classOf(d), level: l}), append(t.pinned, pinned)
	return len(t.values) - 1
}

func (t *translator) add(to *[]op, o op, values ...int) {
	*to, t.uses = append(*to, o), append(t.uses, values)
	if to == t.ops {
		t.latest = values[len(values)-1]
	}
}

// emitStores computes all the values first: a store may overwrite what another's value is loaded from.
func (t *translator) emitStores(stores []int) {
	for _, i := range stores {
		t.operands(i)
	}
	for _, i := range stores {
		args := t.operands(i)
		t.add(t.ops, t.store(&t.kernel.Code[i], t.levels[i], args), args...)
	}
}

// operands returns the values that an instruction needs, each at the level at which its op takes it.
func (t *translator) operands(i int) []int {
	in, l := &t.kernel.Code[i], t.levels[i]
	var args []int
	for j, a := range in.Operands() {
		want := l
		switch term := j >= len(in.Args); {
		case term && t.byRows(in, l):
			want = perOuter
		case term:
		case in.Kind == loop.Load: // a mask is not needed, since addresses are clipped to the buffer
			continue
		case in.Kind == loop.Random, in.Kind == loop.Store && j == 1:
			want = uniform
		case in.Kind == loop.Compute && t.levels[a] == uniform && hasScalarForm(in, j) &&
			t.levels[in.Args[1-j]] != uniform:
			want = uniform
		}
		args = append(args, t.at(a, want))
	}
	return args
}

// byRows reports whether an access can go a row at a time, because its computed terms are the same along each.
func (t *translator) byRows(in *loop.Instr, l level) bool {
	return (in.Kind == loop.Load || in.Kind == loop.Store) && (in.Index.Terms == nil || l == perPoint && t.rows &&
		!slices.ContainsFunc(in.Index.Terms, func(term loop.Term) bool { return t.levels[term.Value] == perPoint }))
}

// at returns the value of an instruction at a level, adding the ops that make it.
func (t *translator) at(i int, l level) int {
	if id, ok := t.valueIDs[instrLevel{i, l}]; ok {
		return id
	}
	in, own := &t.kernel.Code[i], t.levels[i]
	var id int
	switch {
	case l > own && own == uniform:
		from := t.at(i, uniform)
		id = t.newValue(in.DType, l, true)
		size := t.outerBlock * t.innerBlock
		t.add(&t.prologue, func(w *worker) {
			v := w.program.values[id]
			w.registers[id] = w.slots[v.class][v.slot].slice(0, size)
			w.registers[id].fillFrom(w.registers[from], 0)
		}, from, id)
	case l > own:
		from := t.at(i, own)
		id = t.newValue(in.DType, l, t.looped())
		t.add(t.once, broadcast(id, from), from, id)
	case in.Kind == loop.Reduce:
		id = t.finishReduction(i, t.accumulate(i))
	default:
		args := t.operands(i)
		id = t.newValue(in.DType, l, l == uniform || l == perOuter && t.looped())
		list := [...]*[]op{uniform: &t.prologue, perOuter: t.once, perPoint: t.ops}[l]
		t.add(list, t.compute(i, id, args), append(args, id)...)
	}
	t.valueIDs[instrLevel{i, l}] = id
	return id
}

func (t *translator) compute(i, id int, args []int) op {
	in := &t.kernel.Code[i]
	switch in.Kind {
	case loop.Const:
		return func(w *worker) { w.target(id).fill(in.Const) }
	case loop.Position:
		a := t.newAccess(in.Index, t.levels[i], args)
		if in.DType == ir.F32 {
			general := func(w *worker) { a.moveTile(w, w.target(id), nil, 0, loadPositions) }
			return t.cachedLoad(a, id, a.shortPositions(id, general))
		}
		return func(w *worker) { a.positions(w, w.target(id).i) }
	case loop.Random:
		return random(id, in.Stream, args[0], args[1], t.newAccess(in.Index, t.levels[i], args[2:]))
	case loop.Load:
		// A value that is stored as it is must leave memory first: another store may overwrite it there.
		stored := slices.ContainsFunc(t.kernel.Code, func(s loop.Instr) bool {
			return s.Kind == loop.Store && s.Args[0] == i
		})
		return t.load(in, id, args, !stored && t.levels[i] != uniform)
	}
	scalar := slices.IndexFunc(args, func(a int) bool { return t.values[a].level < t.levels[i] })
	return elementwise(in, t.kernel.Code[in.Args[len(in.Args)-1]].DType, id, args, scalar)
}

// allocate gives each value a slot, reusing those whose values are no longer needed.
func (t *translator) allocate() {
	lastUse := make([]int, len(t.values))
	for i, ids := range t.uses {
		for _, id := range ids {
			lastUse[id] = i
		}
	}
	var free [numClasses][]int
	hasSlot := make([]bool, len(t.values))
	for i, ids := range t.uses {
		for _, id := range ids {
			v := &t.values[id]
			switch n := len(free[v.class]); {
			case hasSlot[id]:
			case n > 0 && !t.pinned[id]:
				v.slot, free[v.class] = free[v.class][n-1], free[v.class][:n-1]
			default:
				v.slot = t.slots[v.class]
				t.slots[v.class]++
			}
			hasSlot[id] = true
		}
		for _, id := range ids {
			if v := t.values[id]; lastUse[id] == i && !t.pinned[id] {
				free[v.class], lastUse[id] = append(free[v.class], v.slot), -1
			}
		}
	}
}
