package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/loop"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/simd"
)

// walk is how an index moves over some of a kernel's dimensions, taken as one flat range.
type walk struct{ dims, steps []int }

func newWalk(k *loop.Kernel, dims []int, index loop.Index) walk {
	w := walk{[]int{1}, []int{0}}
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

func (w walk) step() int { return w.steps[len(w.steps)-1] }

// run is a stretch of a walk along its last dimension.
type run struct{ offset, count int }

// runs appends the stretches that cover count points from a start.
func (w walk) runs(to []run, start, count int) []run {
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
	slow, fast walk
	level      level
	terms      []loop.Term // whose Values are the program's
	lineTerms  bool        // the terms have one element for each line
}

func (t *translator) newAccess(index loop.Index, l level, terms []int) *access {
	slow, fast := []int(nil), t.outer
	if l == perPoint && t.rows {
		slow, fast = t.outer, t.inner
	} else if l == perPoint {
		slow = t.inner
	}
	a := &access{base: index.Base, slow: newWalk(t.kernel, slow, index), fast: newWalk(t.kernel, fast, index), level: l}
	for i, term := range index.Terms {
		a.terms, a.lineTerms = append(a.terms, loop.Term{Value: terms[i], Scale: term.Scale}), t.values[terms[i]].level < l
	}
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

// mover moves n elements between a register, from at, and memory, from an address and step apart.
type mover func(r *register, at, n int, memory []byte, address, step int)

// visit applies move to the whole tile. With a limit, it leaves out the addresses that are not below it or are negative.
func (a *access) visit(w *worker, r *register, memory []byte, limit int, move mover) {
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
	return a.shortLoad(in, id, func(w *worker) {
		memory := w.memory.of(storage)
		if borrow {
			if lines, runs := a.plan(w); len(lines) == 1 && len(runs) == 1 {
				w.registers[id] = register{f: raw.As[float32](memory)[lines[0]+runs[0].offset:][:runs[0].count]}
				w.inSlot[id] = 0
				return
			}
		}
		if r := w.target(id); limit != 0 {
			r.fill(ir.Scalar{}) // what was there might be slow to compute with
		}
		a.visit(w, &w.registers[id], memory, limit, move)
	})
}

func (t *translator) store(in *loop.Instr, l level, args []int) op {
	a, move, storage := t.newAccess(in.Index, l, args[len(in.Args):]), storer(in.Buffer.DType, t.values[args[0]].class), in.Buffer.Storage
	if in.Op == ir.OpAdd {
		move = adder(in.Buffer.DType)
	}
	mask := slices.Clone(args[1:len(in.Args)])
	return func(w *worker) {
		if len(mask) == 0 || w.registers[mask[0]].f[0] != 0 {
			a.visit(w, &w.registers[args[0]], w.memory.of(storage), 0, move)
		}
	}
}

func gather[To, From number](dst []To, memory []byte, address, step int) {
	src := raw.As[From](memory)
	for i := range dst {
		dst[i] = To(src[address+i*step])
	}
}

func spread[To, From number](memory []byte, address, step int, src []From) {
	dst := raw.As[To](memory)
	for i, x := range src {
		dst[address+i*step] = To(x)
	}
}

// count is the mover that puts the addresses themselves into a register of floats.
func count(r *register, at, n int, _ []byte, address, step int) {
	if step == 0 {
		simd.Fill(r.f[at:at+n], float32(address))
		return
	}
	for i := range n {
		r.f[at+i] = float32(address + i*step)
	}
}

// loader returns the mover for a type of memory and a class of register. Runs are often short, so the common ones,
// at the usual step, get code that decides nothing.
func loader(d ir.DType, c class, usualStep int) mover {
	_, widen := halfFormat(d)
	switch bytes := d.Size() == 1 && c == floats; {
	case d == ir.F32 && usualStep == 1:
		return func(r *register, at, n int, memory []byte, address, _ int) {
			copy(r.f[at:at+n], raw.As[float32](memory)[address:])
		}
	case bytes && usualStep == 1:
		return func(r *register, at, n int, memory []byte, address, _ int) {
			simd.FromUint8(r.f[at:at+n], memory[address:address+n])
		}
	case bytes:
		d = ir.Bool
	}
	return func(r *register, at, n int, memory []byte, address, step int) {
		switch {
		case d == ir.F32 && step == 0:
			simd.Fill(r.f[at:at+n], raw.As[float32](memory)[address])
		case d == ir.F32:
			gather[float32, float32](r.f[at:at+n], memory, address, step)
		case d == ir.Bool:
			gather[float32, uint8](r.f[at:at+n], memory, address, step)
		case d == ir.U8:
			gather[int64, uint8](r.i[at:at+n], memory, address, step)
		case d == ir.I32:
			gather[int64, int32](r.i[at:at+n], memory, address, step)
		case d == ir.I64:
			gather[int64, int64](r.i[at:at+n], memory, address, step)
		case widen != nil && step == 1:
			widen(r.f[at:at+n], raw.As[uint16](memory)[address:address+n])
		default:
			for i := range n {
				r.put(at+i, d.Get(memory, address+i*step))
			}
		}
	}
}

func storer(d ir.DType, c class) mover {
	narrow, _ := halfFormat(d)
	if d == ir.U8 && c == floats {
		return storeBytes
	}
	return func(r *register, at, n int, memory []byte, address, step int) {
		switch {
		case d == ir.F32 && step == 1:
			copy(raw.As[float32](memory)[address:], r.f[at:at+n])
		case d == ir.F32:
			spread[float32](memory, address, step, r.f[at:at+n])
		case d == ir.Bool:
			spread[uint8](memory, address, step, r.f[at:at+n])
		case d == ir.U8:
			spread[uint8](memory, address, step, r.i[at:at+n])
		case d == ir.I32:
			spread[int32](memory, address, step, r.i[at:at+n])
		case narrow != nil && step == 1:
			narrow(raw.As[uint16](memory)[address:address+n], r.f[at:at+n])
		default:
			for i := range n {
				d.Put(memory, address+i*step, r.get(d, at+i))
			}
		}
	}
}

func adder(d ir.DType) mover {
	return func(r *register, at, n int, memory []byte, address, step int) {
		if d == ir.F32 && step == 1 {
			dst := raw.As[float32](memory)[address : address+n]
			simd.Add(dst, dst, r.f[at:at+n])
			return
		}
		for i := range n {
			d.Put(memory, address+i*step, ir.OpAdd.Eval(d, d.Get(memory, address+i*step), r.get(d, at+i)))
		}
	}
}

// storeBytes casts floats to int32 and then to bytes, as it stores them.
func storeBytes(r *register, at, n int, memory []byte, address, step int) {
	for i, x := range r.f[at : at+n] {
		whole := int32(x)
		if !(-0x1p31 < x && x < 0x1p31) {
			whole = int32(ir.I32.Truncate(float64(x)))
		}
		memory[address+i*step] = uint8(whole)
	}
}
