package ir

import "slices"

// Windows describes sliding windows over the last axes of a tensor [N, C, ...]. Each slice has an entry for each of
// those axes.
type Windows struct {
	In, Size, Stride, Dilation []int
	Before, After              []int // padding
}

// Out returns the number of windows along each axis, which is less than 1 where none fits.
func (w Windows) Out() []int {
	out := make([]int, len(w.In))
	for i, length := range w.In {
		if room := w.Before[i] + length + w.After[i] - (w.Size[i]-1)*w.Dilation[i] - 1; room >= 0 {
			out[i] = room/w.Stride[i] + 1
		}
	}
	return out
}

// Axes returns the axes of an unfolded tensor that run through a window.
func (w Windows) Axes() []int { return Range(2 + 2*len(w.In))[2+len(w.In):] }

func (w Windows) view() View {
	v := identityView(2 + len(w.In))
	for i := range w.In {
		v.Walks[2+i].Step = w.Stride[i]
		v.Walks = append(v.Walks, Walk{2 + i, w.Dilation[i]})
	}
	return v
}

// Unfold turns [N, C, in...] into [N, C, out..., size...].
func (w Windows) Unfold(x *Node, fill float64) *Node {
	for i := range w.In {
		x = x.Pad(2+i, w.Before[i], w.After[i], fill)
	}
	return x.View(slices.Concat(x.Shape[:2], w.Out(), w.Size), w.view())
}

// Fold is the adjoint of Unfold.
func (w Windows) Fold(windows *Node) *Node {
	padded := slices.Concat(windows.Shape[:2], w.In)
	for i := range w.In {
		padded[2+i] += w.Before[i] + w.After[i]
	}
	x := Unview(windows, w.view(), padded)
	for i := range w.In {
		x = x.Pad(2+i, -w.Before[i], -w.After[i], 0)
	}
	return x
}

// MaxPool takes the greatest element of each window. Its second result says where in the window the first such
// element is, which is all that the gradient needs.
type MaxPool struct{ Windows }

// MaxPool applies the composite of that name.
func (n *Node) MaxPool(w Windows) *Node {
	shape, index := slices.Concat(n.Shape[:2], w.Out()), U8
	if Shape(w.Size).Size() > 256 {
		index = I32
	}
	return Apply(MaxPool{w}, []Type{{n.DType, shape}, {index, shape}}, n)[0]
}

// Name implements [Composite].
func (MaxPool) Name() string { return "MaxPool" }

// places numbers the elements of a window. They are floats because a CPU has vector code for those.
func (p MaxPool) places(b *Builder) *Node {
	return b.Iota(I32, Shape{Shape(p.Size).Size()}, 0).Reshape(p.Size...).Cast(F32)
}

// Expand implements [Composite].
func (p MaxPool) Expand(in []*Node) []*Node {
	x, count := in[0], Shape(p.Size).Size()
	least := OpMax.Identity(x.DType)
	windows := p.Unfold(x, least.F+float64(least.I))
	best, places := windows.Reduce(OpMax, p.Axes()...), p.places(x.b)
	first := windows.Lt(best).Select(places.Scalar(float64(count)), places).Reduce(OpMin, p.Axes()...).Cast(I32)
	if count <= 256 {
		first = first.Cast(U8)
	}
	// The result is a node of its own, which may be rounded for storing while best stays exact.
	return []*Node{best.Binary(OpMax, best).Squeeze(p.Axes()...), first.Squeeze(p.Axes()...)}
}

// Grad implements [Differentiable].
func (p MaxPool) Grad(_, y, dy []*Node) []*Node {
	shape := slices.Concat(y[0].Shape, slices.Repeat(Shape{1}, len(p.Size)))
	chosen := y[1].Cast(F32).Reshape(shape...).Eq(p.places(y[0].b))
	return []*Node{p.Fold(dy[0].Reshape(shape...).Mask(chosen))}
}
