package grad

import "github.com/kiln/kiln/internal/compiler/ir"

func pad(y, dy *ir.Node, _ int) *ir.Node {
	for axis, before := range y.Attr.(ir.Pad).Before {
		dy = dy.Slice(axis, before, y.In[0].Shape[axis], 1)
	}
	return dy
}

func concat(y, dy *ir.Node, i int) *ir.Node {
	axis, start := y.Attr.(int), 0
	for _, earlier := range y.In[:i] {
		start += earlier.Shape[axis]
	}
	return dy.Slice(axis, start, y.In[i].Shape[axis], 1)
}

func view(y, dy *ir.Node, _ int) *ir.Node { return ir.Unview(dy, y.Attr.(ir.View), y.In[0].Shape) }
