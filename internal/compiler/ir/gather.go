package ir

// Scatter writes a source into a base at indexed positions along an axis.
type Scatter struct {
	Axis int
	Add  bool // add to what is there, rather than replace it
}

// Gather picks along an axis: the result has the index's shape, and takes each element from the position that the
// index gives there. The other axes broadcast. An index outside the axis is clamped.
func (n *Node) Gather(axis int, index *Node) *Node {
	axis = n.Axis(axis)
	shape := n.indexed("Gather", axis, index)
	n = n.Broadcast(shape.With(axis, n.Shape[axis]))
	return n.b.Add(OpGather, Type{n.DType, shape}, axis, n, index.Broadcast(shape))
}

// Scatter is the converse of [Node.Gather]: it returns n with each element of source put, or added, at the position
// that the index gives. The index and the source broadcast.
func (n *Node) Scatter(axis int, index, source *Node, add bool) *Node {
	axis = n.Axis(axis)
	shape := n.indexed("Scatter", axis, index)
	if !shape.With(axis, n.Shape[axis]).Equal(n.Shape) {
		n.b.Fail("Scatter into %v: the index %v is larger outside axis %d", n.Type, index.Type, axis)
	}
	index, source = index.Broadcast(shape), source.Cast(n.DType).Broadcast(shape)
	if add && n.DType.Size() < 4 { // GPUs add atomically only to whole words
		wide := I32
		if n.DType.IsFloat() {
			wide = F32
		}
		return n.Cast(wide).Scatter(axis, index, source, add).Cast(n.DType)
	}
	return n.b.Add(OpScatter, n.Type, Scatter{axis, add}, n, index, source)
}

// indexed checks an index into n, and returns its shape after broadcasting.
func (n *Node) indexed(op string, axis int, index *Node) Shape {
	if !index.DType.IsInt() {
		n.b.Fail("%s of %v: the index is %v, not an integer type", op, n.Type, index.Type)
	}
	if index.Rank() != n.Rank() {
		n.b.Fail("%s of %v: the index %v has another number of axes", op, n.Type, index.Type)
	}
	shape, ok := BroadcastShapes(n.Shape.With(axis, 1), index.Shape)
	if !ok {
		n.b.Fail("%s of %v: the index %v does not match it outside axis %d", op, n.Type, index.Type, axis)
	}
	if n.Shape[axis] == 0 && shape.Size() > 0 {
		n.b.Fail("%s of %v: axis %d is empty", op, n.Type, axis)
	}
	return shape
}
