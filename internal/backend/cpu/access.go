package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/raw"
)

// stridedRange is how an index moves over some of a kernel's dimensions, taken as one flat range.
type stridedRange struct{ dims, steps []int }

func newRange(k *loop.Kernel, dims []int, index loop.Index) stridedRange {
	w := stridedRange{[]int{1}, []int{0}}
	for _, d := range dims {
		last := len(w.dims) - 1
		if w.dims[last] == 1 || w.steps[last] == index.Step(d)*k.Dims[d] {
			w.dims[last], w.steps[last] = w.dims[last]*k.Dims[d], index.Step(d)
		} else {
			w.dims, w.steps = append(w.dims, k.Dims[d]), append(w.steps, index.Step(d))
		}
	}
	return w
}

func (w stridedRange) step() int { return w.steps[len(w.steps)-1] }

// run is a part of a stridedRange along its last dimension.
type run struct{ offset, count int }

// runs appends the runs that cover count points from a start.
func (w stridedRange) runs(to []run, start, count int) []run {
	last := len(w.dims) - 1
	if last == 0 {
		return append(to, run{start * w.steps[0], count})
	}
	for count > 0 {
		rest, along := start/w.dims[last], start%w.dims[last]
		line, across := 0, rest%w.dims[last-1]
		for d := last - 1; d >= 0; d-- {
			line, rest = line+rest%w.dims[d]*w.steps[d], rest/w.dims[d]
		}
		for ; count > 0 && across < w.dims[last-1]; across++ {
			n := min(w.dims[last]-along, count)
			to = append(to, run{line + along*w.steps[last], n})
			start, count, along, line = start+n, count-n, 0, line+w.steps[last-1]
		}
	}
	return to
}

// access finds the addresses of a tile: a line for each slow point, made of runs of fast ones.
type access struct {
	base       int
	slow, fast stridedRange
	level      level
	terms      []loop.Term // whose Values are the program's
	lineTerms  bool        // the terms have one element for each line
	contiguous bool        // the elements of any tile follow each other, from base plus the tile's first outer point
	pattern    *pattern
}

func (t *translator) newAccess(index loop.Index, l level, terms []int) *access {
	slow, fast := []int(nil), t.outer
	if l == perPoint && t.rows {
		slow, fast = t.outer, t.inner
	} else if l == perPoint {
		slow = t.inner
	}
	a := &access{base: index.Base, level: l}
	a.slow, a.fast = newRange(t.kernel, slow, index), newRange(t.kernel, fast, index)
	for i, term := range index.Terms {
		a.terms = append(a.terms, loop.Term{Value: terms[i], Scale: term.Scale})
		a.lineTerms = t.values[terms[i]].level < l
	}
	a.contiguous = l == perOuter && a.terms == nil && len(a.fast.dims) == 1 && a.fast.step() == 1
	a.pattern = t.newPattern(a, index)
	return a
}

// plan returns where each line of the worker's tile starts, and the runs in a line.
func (a *access) plan(w *worker) (lines []int, runs []run) {
	slowAt, slowCount, fastAt, fastCount := 0, 1, w.outerAt, w.count(min(a.level, perOuter))
	if a.level == perPoint && w.program.rows {
		slowAt, slowCount, fastAt, fastCount = w.outerAt, w.outerCount, w.innerAt, w.innerCount
	} else if a.level == perPoint {
		slowAt, slowCount = w.innerAt, w.innerCount
	}
	lines, step := w.offsets[:0], a.slow.step()
	w.runs = a.slow.runs(w.runs[:0], slowAt, slowCount)
	for _, r := range w.runs {
		for i := range r.count {
			lines = append(lines, a.base+r.offset+i*step)
		}
	}
	w.offsets, w.runs = lines, a.fast.runs(w.runs[:0], fastAt, fastCount)
	if a.lineTerms {
		for _, term := range a.terms {
			for i, x := range w.registers[term.Value].i[:slowCount] {
				lines[i] += int(x) * term.Scale
			}
		}
	} else if a.terms == nil && len(w.runs) == 1 && len(a.slow.dims) == 1 && step == fastCount*a.fast.step() {
		w.runs[0].count *= slowCount // the lines follow each other
		return lines[:1], w.runs
	}
	return lines, w.runs
}

// inPlace returns the tile of a contiguous access to float32 elements, where it lies.
func (a *access) inPlace(w *worker, s *loop.Storage) register {
	return register{f: raw.As[float32](w.memory.of(s))[a.base+w.outerAt:][:w.outerCount]}
}

// positions writes out every address.
func (a *access) positions(w *worker, dst []int64) {
	lines, runs := a.plan(w)
	at, step := 0, int64(a.fast.step())
	for _, line := range lines {
		for _, r := range runs {
			address := int64(line + r.offset)
			for i := at; i < at+r.count; i++ {
				dst[i], address = address, address+step
			}
			at += r.count
		}
	}
	for _, term := range a.terms {
		for i, x := range w.registers[term.Value].i[:len(dst)] {
			dst[i] += x * int64(term.Scale)
		}
	}
}

// moveTile applies move to the whole tile. With a limit, it skips addresses outside [0, limit).
func (a *access) moveTile(w *worker, r *register, memory []byte, limit int, move mover) {
	if a.contiguous && limit == 0 {
		move(r, 0, w.outerCount, memory, a.base+w.outerAt, 1)
		return
	}
	if a.terms != nil && !a.lineTerms {
		addresses := w.addresses[:w.count(a.level)]
		a.positions(w, addresses)
		for i, address := range addresses {
			if limit == 0 || uint64(address) < uint64(limit) {
				move(r, i, 1, memory, int(address), 1)
			}
		}
		return
	}
	lines, runs := a.plan(w)
	at, step := 0, a.fast.step()
	if limit == 0 && len(runs) == 1 {
		for i, line := range lines {
			move(r, i*runs[0].count, runs[0].count, memory, line+runs[0].offset, step)
		}
		return
	}
	for _, line := range lines {
		for _, run := range runs {
			from, to, address := 0, run.count, line+run.offset
			for limit != 0 && from < to && uint(address+from*step) >= uint(limit) {
				from++
			}
			for limit != 0 && from < to && uint(address+(to-1)*step) >= uint(limit) {
				to--
			}
			if from < to {
				move(r, at+from, to-from, memory, address+from*step, step)
			}
			at += run.count
		}
	}
}

// load returns the op for a load. If borrow is set, contiguous float32 elements are used where they lie.
func (t *translator) load(in *loop.Instr, id int, terms []int, borrow bool) op {
	a, storage, limit := t.newAccess(in.Index, t.values[id].level, terms), in.Buffer.Storage, 0
	move := loader(in.Buffer.DType, classOf(in.DType), a.fast.step())
	if in.Args != nil {
		limit = in.Buffer.Len
	}
	borrow = borrow && in.Buffer.DType == ir.F32 && limit == 0 && a.terms == nil && a.fast.step() == 1
	if borrow && a.contiguous {
		return func(w *worker) {
			w.registers[id], w.inSlot[id] = a.inPlace(w, storage), 0
		}
	}
	return t.cachedLoad(a, id, a.shortLoad(in, id, func(w *worker) {
		memory := w.memory.of(storage)
		if borrow {
			lines, runs := a.plan(w)
			if len(lines) == 1 && len(runs) == 1 {
				w.registers[id] = register{f: raw.As[float32](memory)[lines[0]+runs[0].offset:][:runs[0].count]}
				w.inSlot[id] = 0
				return
			}
		}
		r := w.target(id)
		if limit != 0 {
			r.fill(ir.Scalar{}) // what was there might be slow to compute with
		}
		a.moveTile(w, &w.registers[id], memory, limit, move)
	}))
}

func (t *translator) store(in *loop.Instr, l level, args []int) op {
	a := t.newAccess(in.Index, l, args[len(in.Args):])
	move, storage := storer(in.Buffer.DType, t.values[args[0]].class), in.Buffer.Storage
	if in.Op == ir.OpAdd {
		move = adder(in.Buffer.DType)
	}
	mask, skips := slices.Clone(args[1:len(in.Args)]), in.Op == ir.OpSelect
	wanted := func(w *worker) bool { return len(mask) == 0 || (w.registers[mask[0]].f[0] != 0) != skips }
	if last := len(*t.ops) - 1; a.contiguous && in.Buffer.DType == ir.F32 && t.computedLast(in, args) {
		compute, id := (*t.ops)[last], args[0]
		*t.ops = (*t.ops)[:last]
		return func(w *worker) { // computes directly into memory
			if wanted(w) {
				w.registers[id], w.inSlot[id] = a.inPlace(w, storage), w.outerCount
				compute(w)
			}
		}
	}
	return func(w *worker) {
		if wanted(w) {
			a.moveTile(w, &w.registers[args[0]], w.memory.of(storage), 0, move)
		}
	}
}

// computedLast reports whether a store is the only one of an elementwise kernel, and its value the latest op's.
func (t *translator) computedLast(store *loop.Instr, args []int) bool {
	k := t.kernel
	value := k.Code[store.Args[0]]
	return t.inner == nil && value.Kind == loop.Compute && value.Op != ir.OpCast && classOf(value.DType) == floats &&
		t.levels[store.Args[0]] == perOuter && t.latest == args[0] &&
		len(k.Where(func(_ int, in *loop.Instr) bool { return in.Kind == loop.Store })) == 1
}
