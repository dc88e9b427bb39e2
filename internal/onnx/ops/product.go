package ops

import (
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

var productOps = map[string]op{
	"MatMul": one("a b", "", func(c *call) *ir.Node {
		if y := c.attend(c.in[0], c.in[1]); y != nil {
			return y
		}
		if y := c.dequantizedProduct(c.in[0], c.in[1]); y != nil {
			return y
		}
		return product(c.in[0], c.in[1])
	}),
	"Gemm":   one("a b c?", gemmAttrs, gemm),
	"Einsum": one("x*", "!equation:s", einsum),
	"Det":    one("x", "", determinant),
}

const gemmAttrs = "alpha:f beta:f transA:i transB:i broadcast:i"

func gemm(c *call) *ir.Node {
	a, b := c.in[0], c.in[1]
	c.require(a.Rank() == 2 && b.Rank() == 2, "it takes matrices, not %s", c.types())
	if c.flag("transA") {
		a = c.transpose(a)
	}
	if c.flag("transB") {
		b = c.transpose(b)
	}
	y := c.dequantizedProduct(a, b)
	if y != nil {
		y = scaled(y, c.float("alpha", 1))
	} else {
		y = scaledProduct(a, b, c.float("alpha", 1))
	}
	if c.optional(2) != nil && c.float("beta", 1) != 0 {
		y = y.Add(scaled(c.in[2], c.float("beta", 1)))
	}
	return y.Cast(a.DType)
}

// scaledProduct may have a wider type than its operands.
func scaledProduct(a, b *ir.Node, alpha float64) *ir.Node {
	if a.DType == ir.F16 && alpha != 1 { // the product may be too large until it is scaled
		a = a.Wide()
	}
	return scaled(product(a, b), alpha)
}

// maxOrder limits the matrices of Det, which has a step for each row.
const maxOrder = 256

// determinant eliminates one column at a time, by the row in which that is largest.
func determinant(c *call) *ir.Node {
	x := c.in[0].Cast(ir.F64)
	c.require(x.Dim(-1) == x.Dim(-2) && x.Dim(-1) <= maxOrder,
		"%v is not square, or has over %d rows", x.Type, maxOrder)
	y := x.Scalar(1).Broadcast(slices.Concat(leading(x), ones(2)))
	for rest := x.Dim(-1) - 1; rest >= 0; rest-- {
		best := x.Slice(-1, 0, 1, 1).Abs().ArgBest(ir.OpMax, -2)
		row := x.Gather(-2, best)
		pivot := row.Slice(-1, 0, 1, 1)
		y = y.Mul(best.Not().Select(pivot, pivot.Neg()))
		x = x.Iota(-2).Eq(best).Select(x.Slice(-2, 0, 1, 1), x).Slice(-2, 1, rest, 1)
		factors := x.Slice(-1, 0, 1, 1).Div(pivot.Not().Select(pivot.Scalar(1), pivot))
		x = x.Sub(factors.Mul(row)).Slice(-1, 1, rest, 1).Barrier()
	}
	return y.Squeeze(-2, -1).Cast(c.in[0].DType)
}

// scaled multiplies x by a factor. Integers stay exact if that is whole.
func scaled(x *ir.Node, factor float64) *ir.Node {
	switch {
	case factor == 1:
		return x
	case x.DType.IsFloat() || factor == math.Trunc(factor) && x.DType.Size() >= 4:
		return x.Scale(factor)
	}
	return x.Cast(ir.F64).Scale(factor)
}

func product(a, b *ir.Node) *ir.Node {
	if a.Rank() > 0 && b.Rank() == 2 && a.Dim(-1) != b.Dim(0) { // in words that hold for any batch
		a.Builder().Fail("rows of %d cannot be multiplied by %v", a.Dim(-1), b.Type)
	}
	return a.MatMul(b)
}

// labelled is a tensor with a label for each axis. The axes of an ellipsis have negative ones, counted from its end.
type labelled struct {
	x      *ir.Node
	labels []rune
}

func spell(term string, hidden int) []rune {
	before, after, found := strings.Cut(term, "...")
	labels := []rune(before)
	for i := -hidden; found && i < 0; i++ {
		labels = append(labels, rune(i))
	}
	return append(labels, []rune(after)...)
}

func einsum(c *call) *ir.Node {
	left, right, explicit := strings.Cut(strings.ReplaceAll(c.text("equation", ""), " ", ""), "->")
	terms, hidden := strings.Split(left, ","), 0
	c.require(len(terms) == len(c.in), "its equation has %d terms for %d inputs", len(terms), len(c.in))
	parts := make([]labelled, len(terms))
	for i, term := range terms {
		extra := c.in[i].Rank() - len(spell(term, 0))
		labels := spell(term, extra)
		c.require(len(labels) == c.in[i].Rank(), "the term %q does not fit %v", term, c.in[i].Type)
		parts[i], hidden = c.diagonal(c.in[i], labels), max(hidden, extra)
	}
	if !explicit {
		letters := []rune(left)
		slices.Sort(letters)
		right = "..." + string(slices.DeleteFunc(letters, func(r rune) bool {
			return r < 'A' || strings.Count(left, string(r)) > 1
		}))
	}
	result, y := spell(right, hidden), parts[0]
	for i, next := range parts[1:] {
		later := slices.Clone(result)
		for _, part := range parts[i+2:] {
			later = append(later, part.labels...)
		}
		y = contract(y, next, later)
	}
	return y.only(result).arranged(result).Cast(c.in[0].DType)
}

// diagonal joins the axes that share a label.
func (c *call) diagonal(x *ir.Node, labels []rune) labelled {
	for second := len(labels) - 1; second > 0; second-- {
		if first := slices.Index(labels, labels[second]); first < second {
			c.require(x.Shape[first] == x.Shape[second],
				"%v has no diagonal along axes %d and %d", x.Type, first, second)
			x, labels = x.Gather(second, along(c.b.Iota(ir.I32, x.Shape[first:first+1], 0), x, first)).Squeeze(second),
				slices.Delete(labels, second, second+1)
		}
	}
	return labelled{x, labels}
}

// only sums over the axes whose labels are not kept.
func (l labelled) only(keep []rune) labelled {
	var axes []int
	var labels []rune
	for axis, label := range l.labels {
		if slices.Contains(keep, label) {
			labels = append(labels, label)
		} else {
			axes = append(axes, axis)
		}
	}
	return labelled{l.x.Sum(axes...).Squeeze(axes...).Cast(l.x.DType), labels}
}

func (l labelled) arranged(labels []rune) *ir.Node {
	order := make([]int, len(labels))
	for i, label := range labels {
		order[i] = slices.Index(l.labels, label)
		if order[i] < 0 {
			l.x.Builder().Fail("no input has the label %q", label)
		}
	}
	return l.x.Permute(order...)
}

// contract multiplies two terms as one batch of matrices.
func contract(a, b labelled, later []rune) labelled {
	a, b = a.only(slices.Concat(later, b.labels)), b.only(slices.Concat(later, a.labels))
	var batch, rows, inner, columns []rune
	for _, label := range a.labels {
		switch {
		case !slices.Contains(b.labels, label):
			rows = append(rows, label)
		case slices.Contains(later, label):
			batch = append(batch, label)
		default:
			inner = append(inner, label)
		}
	}
	for _, label := range b.labels {
		if !slices.Contains(a.labels, label) {
			columns = append(columns, label)
		}
	}
	x, y, n := a.arranged(slices.Concat(batch, rows, inner)), b.arranged(slices.Concat(batch, inner, columns)),
		len(batch)
	matrix := func(m *ir.Node, split int) *ir.Node {
		return m.Reshape(append(m.Shape[:n:n], m.Shape[n:split].Size(), m.Shape[split:].Size())...)
	}
	z := product(matrix(x, n+len(rows)), matrix(y, n+len(inner)))
	return labelled{z.Reshape(slices.Concat(z.Shape[:n], x.Shape[n:n+len(rows)], y.Shape[n+len(inner):])...),
		slices.Concat(batch, rows, columns)}
}
