package ir

import "slices"

// View reads its input at positions that are linear in the result's: transposing, broadcasting, slicing,
// reversing and sliding windows are all views.
type View struct {
	Start []int  // the position in the input of the result's first element
	Walks []Walk // one for each axis of the result
}

// Walk says how far a step along an axis of a view moves along which axis of its input. A Step of 0 repeats.
type Walk struct{ Axis, Step int }

// Pad surrounds its input with a constant. The node's shape gives what comes after.
type Pad struct {
	Before []int
	Fill   Scalar
}

func identityView(rank int) View {
	v := View{Start: make([]int, rank), Walks: make([]Walk, rank)}
	for i := range v.Walks {
		v.Walks[i] = Walk{i, 1}
	}
	return v
}

// Then returns the one view that does v and then w.
func (v View) Then(w View) View {
	out := View{Start: slices.Clone(v.Start), Walks: make([]Walk, len(w.Walks))}
	for axis, start := range w.Start {
		if walk := v.Walks[axis]; walk.Step != 0 {
			out.Start[walk.Axis] += start * walk.Step
		}
	}
	for i, walk := range w.Walks {
		if walk.Step != 0 {
			out.Walks[i] = Walk{v.Walks[walk.Axis].Axis, v.Walks[walk.Axis].Step * walk.Step}
		}
	}
	return out
}

// View applies a view whose positions the caller knows to lie inside n.
func (n *Node) View(shape Shape, v View) *Node {
	same := shape.Equal(n.Shape)
	for i := 0; same && i < len(shape); i++ {
		same = v.Start[i] == 0 && (shape[i] == 1 || v.Walks[i] == Walk{i, 1})
	}
	if same {
		return n
	}
	return n.b.Add(OpView, Type{n.DType, slices.Clone(shape)}, v, n)
}

// Reshape gives the same elements, in row-major order, another shape. One length may be -1, for what is left.
func (n *Node) Reshape(shape ...int) *Node {
	asked := slices.Clone(Shape(shape))
	if free := slices.Index(shape, -1); free >= 0 {
		if known := asked.With(free, 1).Size(); known > 0 {
			asked[free] = n.Size() / known
		}
	}
	if asked.Check() != nil || asked.Size() != n.Size() {
		n.b.Fail("Reshape of %v to %v: that shape does not hold %d elements", n.Type, shape, n.Size())
	}
	if asked.Equal(n.Shape) {
		return n
	}
	return n.b.Add(OpReshape, Type{n.DType, asked}, nil, n)
}

// Broadcast stretches n to a shape by NumPy's rule.
func (n *Node) Broadcast(shape Shape) *Node {
	if to, ok := BroadcastShapes(n.Shape, shape); !ok || !to.Equal(shape) {
		n.b.Fail("%v does not broadcast to %v", n.Type, []int(shape))
	}
	v, extra := View{Start: make([]int, n.Rank()), Walks: make([]Walk, len(shape))}, len(shape)-n.Rank()
	for i, length := range n.Shape {
		if length == shape[extra+i] {
			v.Walks[extra+i] = Walk{i, 1}
		}
	}
	return n.View(shape, v)
}

// Permute reorders the axes: axis i of the result is axis order[i] of n.
func (n *Node) Permute(order ...int) *Node {
	v, shape, seen := identityView(n.Rank()), make(Shape, n.Rank()), make([]bool, n.Rank())
	for i, axis := range order {
		axis = n.Axis(axis)
		if seen[axis] {
			break
		}
		v.Walks[i], shape[i], seen[axis] = Walk{axis, 1}, n.Shape[axis], true
	}
	if len(order) != n.Rank() || slices.Contains(seen, false) {
		n.b.Fail("Permute of %v by %v: each axis must appear once", n.Type, order)
	}
	return n.View(shape, v)
}

// Swap exchanges two axes.
func (n *Node) Swap(a, b int) *Node {
	order := Range(n.Rank())
	a, b = n.Axis(a), n.Axis(b)
	order[a], order[b] = b, a
	return n.Permute(order...)
}

// T exchanges the last two axes.
func (n *Node) T() *Node { return n.Swap(-2, -1) }

// Slice takes count positions along an axis, step apart, from start.
func (n *Node) Slice(axis, start, count, step int) *Node {
	axis = n.Axis(axis)
	last := start + (count-1)*step
	if count < 0 || count > 0 && (min(start, last) < 0 || max(start, last) >= n.Shape[axis]) {
		n.b.Fail("Slice of %v: positions %d to %d are not all on axis %d", n.Type, start, last, axis)
	}
	v := identityView(n.Rank())
	v.Start[axis], v.Walks[axis].Step = start, step
	return n.View(n.Shape.With(axis, count), v)
}

// Flip reverses an axis.
func (n *Node) Flip(axis int) *Node { return n.Slice(axis, n.Dim(axis)-1, n.Dim(axis), -1) }

// Window slides a window along an axis, which then counts the windows. A new last axis runs through each.
func (n *Node) Window(axis, size, stride, dilation int) *Node {
	axis = n.Axis(axis)
	span := (size-1)*dilation + 1
	if size < 1 || stride < 1 || dilation < 1 || span > n.Shape[axis] {
		n.b.Fail("a window of %d (stride %d, dilation %d) does not fit axis %d of %v",
			size, stride, dilation, axis, n.Type)
	}
	v := identityView(n.Rank())
	v.Walks[axis].Step = stride
	v.Walks = append(v.Walks, Walk{axis, dilation})
	return n.View(append(n.Shape.With(axis, (n.Shape[axis]-span)/stride+1), size), v)
}

// Unsqueeze inserts an axis of length 1, which becomes the result's axis.
func (n *Node) Unsqueeze(axis int) *Node {
	if axis < -n.Rank()-1 || axis > n.Rank() {
		n.b.Fail("Unsqueeze of %v: there is no place %d for a new axis", n.Type, axis)
	}
	axis = (axis + n.Rank() + 1) % (n.Rank() + 1)
	return n.Reshape(slices.Insert(slices.Clone(n.Shape), axis, 1)...)
}

// Squeeze removes axes, each of length 1.
func (n *Node) Squeeze(axes ...int) *Node {
	shape := slices.Clone(n.Shape)
	for _, axis := range slices.Backward(n.Axes(axes)) {
		if shape[axis] != 1 {
			n.b.Fail("Squeeze of %v: axis %d has length %d, not 1", n.Type, axis, shape[axis])
		}
		shape = slices.Delete(shape, axis, axis+1)
	}
	return n.Reshape(shape...)
}

// Axes checks a set of axes and returns them sorted, counted from the start.
func (n *Node) Axes(axes []int) []int {
	sorted := make([]int, len(axes))
	for i, axis := range axes {
		sorted[i] = n.Axis(axis)
	}
	slices.Sort(sorted)
	if len(slices.Compact(slices.Clone(sorted))) != len(axes) {
		n.b.Fail("axes %v of %v name an axis twice", axes, n.Type)
	}
	return sorted
}

// Pad puts fill before and after n along an axis. A negative amount removes elements.
func (n *Node) Pad(axis, before, after int, fill float64) *Node {
	axis = n.Axis(axis)
	length := n.Shape[axis] + before + after
	kept := n.Shape[axis] + min(before, 0) + min(after, 0)
	if length < 0 {
		n.b.Fail("Pad of %v by %d and %d: axis %d is not that long", n.Type, before, after, axis)
	}
	if kept <= 0 {
		return n.b.Full(n.DType, fill, n.Shape.With(axis, length)...)
	}
	n = n.Slice(axis, max(-before, 0), kept, 1)
	if kept == length {
		return n
	}
	pad := Pad{Before: make([]int, n.Rank()), Fill: ScalarOf(n.DType, fill)}
	pad.Before[axis] = max(before, 0)
	return n.b.Add(OpPad, Type{n.DType, n.Shape.With(axis, length)}, pad, n)
}

// Concat joins tensors along an axis.
func Concat(axis int, parts ...*Node) *Node {
	first := parts[0]
	axis = first.Axis(axis)
	d, length := first.DType, 0
	for _, p := range parts {
		if p.Rank() != first.Rank() || !p.Shape.With(axis, 0).Equal(first.Shape.With(axis, 0)) {
			first.b.Fail("Concat of %v and %v: they differ outside axis %d", first.Type, p.Type, axis)
		}
		d, length = Promote(d, p.DType), length+p.Shape[axis]
	}
	if len(parts) == 1 {
		return first
	}
	cast := make([]*Node, len(parts))
	for i, p := range parts {
		cast[i] = p.Cast(d)
	}
	return first.b.Add(OpConcat, Type{d, first.Shape.With(axis, length)}, axis, cast...)
}
