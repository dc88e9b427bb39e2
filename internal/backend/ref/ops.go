package ref

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// each calls visit with the row-major index and the coordinates of every element of a shape.
func each(shape ir.Shape, visit func(i int, at []int)) {
	at := make([]int, len(shape))
	for i := range shape.Size() {
		visit(i, at)
		for axis := len(at) - 1; axis >= 0; axis-- {
			at[axis]++
			if at[axis] < shape[axis] {
				break
			}
			at[axis] = 0
		}
	}
}

func dot(at, strides []int) int {
	sum := 0
	for axis, i := range at {
		sum += i * strides[axis]
	}
	return sum
}

func evaluate(n *ir.Node, in []tensor) tensor {
	out := make(tensor, n.Size())
	switch n.Op {
	case ir.OpReshape, ir.OpDetach, ir.OpCopy:
		return in[0]
	case ir.OpLiteral:
		return load(n.Type, n.Attr.(*ir.Literal).Data)
	case ir.OpConst:
		out = slices.Repeat(tensor{n.Attr.(ir.Scalar)}, n.Size())
	case ir.OpIota:
		each(n.Shape, func(i int, at []int) { out[i].I = int64(at[n.Attr.(int)]) })
	case ir.OpRandom:
		for i := range out {
			out[i].F = float64(ir.Philox(in[0][0].I, in[1][0].I, n.Attr.(int), int64(i/4))[i%4])
		}
	case ir.OpView:
		v, from := n.Attr.(ir.View), n.In[0].Shape.Strides()
		strides := make([]int, n.Rank())
		for i, walk := range v.Walks {
			if walk.Step != 0 {
				strides[i] = walk.Step * from[walk.Axis]
			}
		}
		each(n.Shape, func(i int, at []int) { out[i] = in[0][dot(v.Start, from)+dot(at, strides)] })
	case ir.OpPad:
		pad := n.Attr.(ir.Pad)
		out = slices.Repeat(tensor{pad.Fill}, n.Size())
		place(out, n.Shape, pad.Before, in[0], n.In[0].Shape)
	case ir.OpConcat:
		axis, start := n.Attr.(int), make([]int, n.Rank())
		for i, part := range n.In {
			place(out, n.Shape, start, in[i], part.Shape)
			start[axis] += part.Shape[axis]
		}
	case ir.OpReduce:
		out = reduce(n, in[0])
	case ir.OpGather:
		indexed(n.In[0].Shape, n.Attr.(int), n.Shape, in[1], func(i, j int) { out[i] = in[0][j] })
	case ir.OpScatter:
		s := n.Attr.(ir.Scatter)
		copy(out, in[0])
		indexed(n.Shape, s.Axis, n.In[1].Shape, in[1], func(i, j int) {
			if s.Add {
				out[j] = ir.OpAdd.Eval(n.DType, out[j], in[2][i])
			} else {
				out[j] = in[2][i]
			}
		})
	case ir.OpMatMul:
		matMul(out, in[0], in[1], n.Dim(-2), n.Dim(-1), n.In[0].Dim(-1))
	default:
		for i := range out {
			out[i] = element(n, in, i)
		}
	}
	for i := 0; n.DType.IsHalf() && i < len(out); i++ {
		out[i].F = n.DType.Round(out[i].F)
	}
	return out
}

func element(n *ir.Node, in []tensor, i int) ir.Scalar {
	switch n.Op {
	case ir.OpCast:
		return in[0][i].Convert(n.In[0].DType, n.DType)
	case ir.OpSelect:
		return in[2-in[0][i].I][i]
	}
	return n.Op.Eval(n.In[0].DType, in[0][i], in[len(in)-1][i])
}

func place(dst tensor, dstShape ir.Shape, start []int, src tensor, srcShape ir.Shape) {
	strides := dstShape.Strides()
	each(srcShape, func(i int, at []int) { dst[dot(start, strides)+dot(at, strides)] = src[i] })
}

func reduce(n *ir.Node, x tensor) tensor {
	r, strides := n.Attr.(ir.Reduce), n.Shape.Strides()
	for _, axis := range r.Axes {
		strides[axis] = 0
	}
	out := slices.Repeat(tensor{r.Op.Identity(n.DType)}, n.Size())
	each(n.In[0].Shape, func(i int, at []int) {
		j := dot(at, strides)
		out[j] = r.Op.Eval(n.DType, out[j], x[i])
	})
	return out
}

// indexed pairs each element i of an index with the element j of a table that it points to.
func indexed(table ir.Shape, axis int, shape ir.Shape, index tensor, visit func(i, j int)) {
	strides := table.Strides()
	each(shape, func(i int, at []int) {
		position := int(min(max(index[i].I, 0), int64(table[axis]-1)))
		visit(i, dot(at, strides)+(position-at[axis])*strides[axis])
	})
}

func matMul(c, a, b tensor, m, n, k int) {
	for i := range c {
		row, col := i/n, i%n
		for l := range k {
			c[i].F += a[row*k+l].F * b[(row/m*k+l)*n+col].F
		}
	}
}
