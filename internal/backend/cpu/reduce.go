package cpu

import (
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// broadcast repeats a value of each outer point over the inner ones.
func broadcast(id, from int) op {
	return func(w *worker) {
		dst, src, rows := w.target(id), w.registers[from], w.program.rows
		for i := 0; rows && i < w.outerCount; i++ {
			dst.slice(i*w.innerCount, (i+1)*w.innerCount).fillFrom(src, i)
		}
		for i := 0; !rows && i < w.innerCount; i++ {
			dst.slice(i*w.outerCount, (i+1)*w.outerCount).copyFrom(src)
		}
	}
}

// accumulate adds the ops that combine a reduction's input into running results, and returns those. Along rows there
// is one for each outer point. Down columns there is one for each point of the tile, so that a tile is one vector op.
func (t *translator) accumulate(i int) (sums int) {
	in := &t.kernel.Code[i]
	x, identity, combine := t.at(in.Args[0], perPoint), in.Op.Identity(in.DType), combiner(in.Op, in.DType)
	l := perPoint
	if t.rows {
		l = perOuter
	}
	sums = t.newValue(in.DType, l, t.looped())
	t.add(t.once, func(w *worker) { w.target(sums).fill(identity) }, sums)
	if !t.rows {
		t.add(t.ops, func(w *worker) {
			combine(w.registers[sums].slice(0, w.count(perPoint)), w.registers[x])
		}, x, sums)
		return sums
	}
	along := rowReducer(in.Op, in.DType)
	t.add(t.ops, func(w *worker) {
		for row := range w.outerCount {
			along(w.registers[sums], row, w.registers[x].slice(row*w.innerCount, (row+1)*w.innerCount))
		}
	}, x, sums)
	return sums
}

// finishReduction turns running results into the reduction's value.
func (t *translator) finishReduction(i, sums int) (id int) {
	in := &t.kernel.Code[i]
	id = sums
	if !t.rows {
		id = t.newValue(in.DType, perOuter, t.looped())
		combine := combiner(in.Op, in.DType)
		t.add(t.ops, func(w *worker) {
			fold(*w.target(id), w.registers[sums], 0, w.outerCount, w.innerCount, w.outerCount, combine)
		}, sums, id)
	}
	t.valueIDs[instrLevel{i, perOuter}] = id
	return id
}

// fold combines count rows of src, a stride apart, into dst.
func fold(dst, src register, start, stride, count, width int, combine func(dst, x register)) {
	dst.copyFrom(src.slice(start, start+width))
	for row := 1; row < count; row++ {
		combine(dst, src.slice(start+row*stride, start+row*stride+width))
	}
}

// combineSplits stores each task's partial results, and starts the ops that run after all the tasks.
func (t *translator) combineSplits(reductions []int) {
	p, first := t.program, len(t.partials)
	for _, i := range reductions {
		id := t.valueIDs[instrLevel{i, perOuter}]
		partial := newRegister(classOf(t.kernel.Code[i].DType), p.splits*p.outerSize)
		t.partials = append(t.partials, partial)
		t.add(t.ops, func(w *worker) {
			at := w.split*p.outerSize + w.outerAt
			partial.slice(at, at+w.outerCount).copyFrom(w.registers[id])
		}, id)
	}
	t.ops, t.once = &t.gather, &t.gather
	for key := range t.valueIDs {
		if t.levels[key.instr] != uniform {
			delete(t.valueIDs, key)
		}
	}
	for j, i := range reductions {
		in, partial := &t.kernel.Code[i], t.partials[first+j]
		id, combine := t.newValue(in.DType, perOuter, true), combiner(in.Op, in.DType)
		t.add(t.ops, func(w *worker) {
			fold(*w.target(id), partial, w.outerAt, p.outerSize, p.splits, w.outerCount, combine)
		}, id)
		t.valueIDs[instrLevel{i, perOuter}] = id
	}
}

// combiner returns a function that combines x into dst, element by element.
func combiner(op ir.Op, d ir.DType) func(dst, x register) {
	f := binary(op, d)
	return func(dst, x register) { f(dst, dst, x) }
}

// rowReducer returns a function that combines all of x into one element of dst.
func rowReducer(op ir.Op, d ir.DType) func(dst register, i int, x register) {
	info := op.Info()
	whole := map[ir.Op]func([]float32) float32{ir.OpAdd: simd.Sum, ir.OpMax: simd.MaxOf, ir.OpMin: simd.MinOf}[op]
	switch c := classOf(d); {
	case c == floats && whole != nil:
		return func(dst register, i int, x register) {
			dst.f[i] = float32(info.Float(float64(dst.f[i]), float64(whole(x.f))))
		}
	case c == integers && op == ir.OpMin: // which finds the position of a maximum
		return func(dst register, i int, x register) {
			least := dst.i[i]
			for _, v := range x.i {
				least = min(least, v)
			}
			dst.i[i] = least
		}
	}
	return func(dst register, i int, x register) {
		for _, v := range x.f {
			dst.f[i] = float32(info.Float(float64(dst.f[i]), float64(v)))
		}
		for _, v := range x.d {
			dst.d[i] = info.Float(dst.d[i], v)
		}
		for _, v := range x.i {
			dst.i[i] = info.Int(dst.i[i], v)
		}
	}
}
