package ir

import "slices"

// Unview is the adjoint of a view of a tensor of some shape: it adds each element of dy back to the position that it
// was read from. It needs no scatter: repeats become a sum, and everything else padding, which fuses.
func Unview(dy *Node, v View, from Shape) *Node {
	if dy.Size() == 0 {
		return dy.b.Full(dy.DType, 0, from...)
	}
	var repeats, order []int
	steps := make([][]int, len(from)) // of the result's axes that walk along each of the input's
	for i, walk := range v.Walks {
		if walk.Step == 0 || dy.Shape[i] == 1 {
			repeats = append(repeats, i)
		}
	}
	var shape Shape
	for axis := range steps {
		for i, walk := range v.Walks {
			if walk.Axis == axis && !slices.Contains(repeats, i) {
				order, shape, steps[axis] = append(order, i), append(shape, dy.Shape[i]), append(steps[axis], walk.Step)
			}
		}
		if steps[axis] == nil {
			shape, steps[axis] = append(shape, 1), []int{1}
		}
	}
	dy = dy.Sum(repeats...).Permute(append(order, repeats...)...).Reshape(shape...)

	for axis, walks := range steps {
		start := v.Start[axis]
		for i, step := range walks {
			if step < 0 {
				start += step * (dy.Shape[axis+i] - 1)
				dy, walks[i] = dy.Flip(axis+i), -step
			}
		}
		last := len(walks) - 1
		dy = dilate(dy, axis+last, walks[last])
		for i := last - 1; i >= 0; i-- {
			dy = overlap(dy, axis+i, walks[i])
		}
		dy = dy.Pad(axis, start, from[axis]-start-dy.Shape[axis], 0)
	}
	return dy
}

// dilate puts step-1 zeros between the elements along an axis.
func dilate(x *Node, axis, step int) *Node {
	if step == 1 {
		return x
	}
	spread := merge(x.Unsqueeze(axis+1).Pad(axis+1, 0, step-1, 0), axis)
	return spread.Pad(axis, 0, 1-step, 0)
}

// overlap lays windows along one axis, stride apart, adding where they overlap. The windows are counted by axis
// and run along the next. Cutting each into pieces of one stride makes this a sum of shifted pieces.
func overlap(x *Node, axis, stride int) *Node {
	size := x.Shape[axis+1]
	pieces := (size + stride - 1) / stride
	x = x.Pad(axis+1, 0, pieces*stride-size, 0)
	var sum *Node
	for i := range pieces {
		piece := x.Slice(axis+1, i*stride, stride, 1).Pad(axis, i, pieces-1-i, 0)
		if sum != nil {
			piece = sum.Add(piece)
		}
		sum = piece
	}
	return merge(sum, axis)
}

// merge joins an axis with the next.
func merge(x *Node, axis int) *Node {
	return x.Reshape(slices.Concat(x.Shape[:axis], Shape{x.Shape[axis] * x.Shape[axis+1]}, x.Shape[axis+2:])...)
}
