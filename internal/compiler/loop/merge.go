package loop

import "slices"

// part says that a dimension of a new nest moves scale steps along dimension dim of an old one. A scale of 0 means
// that the old nest has no such dimension.
type part struct{ dim, scale int }

// over returns the kernel's code for another nest.
func (k *Kernel) over(dims []int, reduced []bool, parts []part) *Kernel {
	out := &Kernel{Dims: dims, Reduced: reduced, Code: slices.Clone(k.Code)}
	for i := range out.Code {
		index := &out.Code[i].Index
		if index.Steps == nil {
			continue
		}
		steps := make([]int, len(parts))
		for d, p := range parts {
			if p.scale != 0 {
				steps[d] = index.Steps[p.dim] * p.scale
			}
		}
		index.Steps = steps
	}
	return out
}

// Simplify drops dimensions of length 1, and joins neighbours that every index walks as one.
func (k *Kernel) Simplify() *Kernel {
	var dims []int
	var reduced []bool
	var parts []part
	for d, length := range k.Dims {
		last := len(dims) - 1
		switch {
		case length == 1:
		case last >= 0 && reduced[last] == k.Reduced[d] && !slices.ContainsFunc(k.Code, func(in Instr) bool {
			return in.Index.Step(parts[last].dim) != in.Index.Step(d)*length
		}):
			dims[last], parts[last] = dims[last]*length, part{d, 1}
		default:
			dims, reduced, parts = append(dims, length), append(reduced, k.Reduced[d]), append(parts, part{d, 1})
		}
	}
	return k.over(dims, reduced, parts)
}

// AsMatrix returns an elementwise kernel with two dimensions, the first of the given length, which may be 1. It
// returns nil if the kernel's points do not lie so.
func (k *Kernel) AsMatrix(rows int) *Kernel {
	dims := []int{rows, k.Size() / rows}
	switch {
	case k.Reduces() || k.Size()%rows != 0:
	case slices.Equal(k.Dims, dims):
		return k.over(dims, k.Reduced, []part{{0, 1}, {1, 1}})
	case len(k.Dims) == 1:
		return k.over(dims, make([]bool, 2), []part{{0, dims[1] * min(rows-1, 1)}, {0, 1}})
	}
	return nil
}

// Cut returns the kernel with one of its dimensions cut in two if need be, so that the first few span a number of
// points. It returns nil if there is no such cut.
func (k *Kernel) Cut(points int) *Kernel {
	matrix := &Kernel{Dims: []int{points, k.Size() / points}, Reduced: make([]bool, 2)}
	if points == 1 || points == k.Size() {
		return k
	}
	cut, _, _ := align(k, matrix, false)
	return cut
}

// align finds one nest for two kernels. The second spans all of the first's dimensions or, if keptOnly, just those
// that are not reduced.
func align(a, b *Kernel, keptOnly bool) (_, _ *Kernel, ok bool) {
	var dims []int
	var reduced []bool
	var partsA, partsB []part
	j, leftB := -1, 1
	for i, leftA := range a.Dims {
		if keptOnly && a.Reduced[i] {
			dims, reduced = append(dims, leftA), append(reduced, true)
			partsA, partsB = append(partsA, part{i, 1}), append(partsB, part{})
			continue
		}
		for leftA > 1 {
			if leftB == 1 {
				j++
				leftB = b.Dims[j]
			}
			length := min(leftA, leftB)
			if max(leftA, leftB)%length != 0 || b.Reduces() && b.Reduced[j] != a.Reduced[i] {
				return nil, nil, false
			}
			leftA, leftB = leftA/length, leftB/length
			dims, reduced = append(dims, length), append(reduced, a.Reduced[i])
			partsA, partsB = append(partsA, part{i, leftA}), append(partsB, part{j, leftB})
		}
	}
	return a.over(dims, reduced, partsA), b.over(dims, reduced, partsB), true
}

// Limits on a merged kernel, which keep it within a GPU's registers and parameter space.
const (
	maxCode       = 512
	maxBuffers    = 48
	maxReductions = 12
	// A kernel that revisits its rows gives each to one block of threads, which is too little for a few long ones.
	longRow, enoughRows = 1 << 16, 64
)

// Merge returns one kernel that does the work of two, or nil if there is none worth having. The second may read
// what the first stores. It also returns the number of bytes that no longer need to be read.
func Merge(first, second *Kernel) (merged *Kernel, saved int) {
	if first.Scatters() || second.Scatters() {
		return nil, 0
	}
	a, b, swapped := first, second, second.Reduces() && !first.Reduces()
	if swapped {
		a, b = b, a
	}
	keptOnly := a.Reduces() && !b.Reduces() && a.Extent(a.Select(false)) == b.Size()
	if !keptOnly && a.Size() != b.Size() {
		return nil, 0
	}
	a, b, ok := align(a, b, keptOnly)
	if !ok {
		return nil, 0
	}
	if swapped {
		a, b = b, a
	}
	merged, saved = join(a, b)
	if merged == nil {
		return nil, 0
	}
	merged = merged.Simplify()
	if !merged.practical() {
		return nil, 0
	}
	return merged, saved
}

// join appends b's code to a's, passing in registers what b would load of a's stores.
func join(a, b *Kernel) (_ *Kernel, saved int) {
	out, to := NewBuilder(a.Dims, a.Reduced), make([]int, max(len(a.Code), len(b.Code)))
	stores := map[*Buffer][]Instr{}
	for i, in := range a.Code {
		in = in.moved(to)
		to[i] = out.Add(in)
		if in.Kind == Store {
			stores[in.Buffer] = append(stores[in.Buffer], in)
		}
	}
	fromA := len(out.Code)
	for i, in := range b.Code {
		in = in.moved(to)
		if in.Kind == Load && stores[in.Buffer] != nil {
			j := slices.IndexFunc(stores[in.Buffer], func(s Instr) bool { return s.Index.Equal(in.Index) })
			if j < 0 {
				return nil, 0
			}
			to[i] = stores[in.Buffer][j].Args[0]
		} else {
			to[i] = out.Add(in)
		}
		if in.Kind == Load && to[i] < fromA {
			saved += min(in.Buffer.Bytes(), a.Size()*in.Buffer.DType.Size())
		}
	}
	return &out.Kernel, saved
}

func (k *Kernel) practical() bool {
	if len(k.Code) > maxCode || len(k.Buffers(Load))+len(k.Buffers(Store)) > maxBuffers ||
		len(k.Where(func(_ int, in *Instr) bool { return in.Kind == Reduce })) > maxReductions {
		return false
	}
	if !k.Revisits() {
		return true
	}
	return k.Rows() && (k.Extent(k.Select(true)) <= longRow || k.Extent(k.Select(false)) >= enoughRows)
}
