package compiler

import "github.com/kiln/kiln/internal/compiler/ir"

// worthAligning is the least number of multiplications in a product for which a copy costs less than odd rows do.
const worthAligning = 1 << 27

// alignProducts pads a large product with zeros until every operand's rows are whole vectors. With a vocabulary of
// 50,257, a GPU's library otherwise takes seven times as long.
func alignProducts(g *ir.Graph, t *Target) *ir.Graph {
	if t.VectorBytes == 0 {
		return g
	}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if old.Op != ir.OpMatMul || old.Rank() != 2 || old.Size()*in[0].Dim(1) < worthAligning {
			return nil
		}
		unit := t.VectorBytes / in[0].DType.Size()
		lack := func(length int, contiguous bool) int { return btoi(contiguous) * ((unit - length%unit) % unit) }
		left, right := in[0].IsTranspose(), in[1].IsTranspose()
		rows, inner, columns := lack(old.Dim(0), left), lack(in[0].Dim(1), !left || right), lack(old.Dim(1), true)
		if rows+inner+columns == 0 {
			return nil
		}
		a, b := padMatrix(in[0], rows, inner), padMatrix(in[1], inner, columns)
		product := r.Add(ir.OpMatMul, ir.Type{DType: old.DType, Shape: ir.Shape{a.Dim(0), b.Dim(1)}}, old.Attr, a, b)
		return product.Slice(0, 0, old.Dim(0), 1).Slice(1, 0, old.Dim(1), 1)
	})
}

// padMatrix pads what a transposed matrix is a view of, so that a layer's three products share one copy.
func padMatrix(n *ir.Node, rows, columns int) *ir.Node {
	if n.IsTranspose() {
		return padMatrix(n.In[0], columns, rows).T()
	}
	return n.Pad(0, 0, rows, 0).Pad(1, 0, columns, 0)
}
