package ir

import "slices"

// Conv is one of the three products that relate an input x [N, C, in...], a weight w [K, C/groups, size...] and an
// output y [N, K, out...]. Each takes the other two, in that order. The gradient of each is made of the others.
type Conv struct {
	Windows
	Groups int
	Result ConvPart
}

// ConvPart is one of a convolution's three tensors.
type ConvPart int

// The parts.
const (
	ConvInput ConvPart = iota
	ConvWeight
	ConvOutput
)

// Of returns the result from the other two parts, which fit the windows and have one float type.
func (c Conv) Of(a, b *Node) *Node {
	if !slices.Equal(c.Before, c.After) {
		return c.withEvenPadding(a, b)
	}
	var shape Shape
	switch c.Result {
	case ConvInput:
		shape = append(Shape{b.Shape[0], a.Shape[1] * c.Groups}, c.In...)
	case ConvWeight:
		shape = append(Shape{b.Shape[1], a.Shape[1] / c.Groups}, c.Size...)
	default:
		shape = append(Shape{a.Shape[0], b.Shape[0]}, c.Out()...)
	}
	return Apply(c, []Type{{a.DType, shape}}, a, b)[0]
}

// withEvenPadding pads the input itself by what one end has more than the other. No back end then meets uneven padding,
// for which some of cuDNN's engines give wrong results.
func (c Conv) withEvenPadding(a, b *Node) *Node {
	even := c
	even.In, even.Before = slices.Clone(c.In), slices.Clone(c.Before)
	for i := range c.In {
		even.Before[i] = min(c.Before[i], c.After[i])
		even.In[i] += c.Before[i] + c.After[i] - 2*even.Before[i]
	}
	even.After = even.Before
	pad := func(x *Node, sign int) *Node {
		for i, common := range even.Before {
			x = x.Pad(2+i, sign*(c.Before[i]-common), sign*(c.After[i]-common), 0)
		}
		return x
	}
	if c.Result == ConvInput {
		return pad(even.Of(a, b), -1)
	}
	return even.Of(pad(a, 1), b)
}

// ConvParts returns the input, weight and output among a convolution's two operands and its result.
func ConvParts[T any](c Conv, operands []T, result T) (x, w, y T) {
	parts := slices.Insert(slices.Clone(operands[:2]), int(c.Result), result)
	return parts[0], parts[1], parts[2]
}

// ChannelsLast returns the order of axes in memory that puts axis 1 innermost.
func ChannelsLast(rank int) []int { return append(slices.Delete(Range(rank), 1, 2), 1) }

// Name implements [Composite].
func (c Conv) Name() string { return [...]string{"ConvInput", "ConvWeight", "Conv"}[c.Result] }

// Expand implements [Composite]. Each group is a matrix product, with a row for every window.
func (c Conv) Expand(in []*Node) []*Node {
	x, w, y := ConvParts(c, in, nil)
	rank, groups, out := len(c.In), c.Groups, c.Out()
	// [N, G, C/G, out..., size...] as [G, N, out..., size..., C/G]
	order := slices.Concat([]int{1, 0}, Range(3 + 2*rank)[3:], []int{2})
	split := func(t *Node) *Node {
		return t.Reshape(slices.Concat(Shape{t.Shape[0], groups, t.Shape[1] / groups}, t.Shape[2:])...)
	}
	var windows, filters, rows *Node
	if x != nil {
		windows = split(c.Unfold(x, 0)).Permute(order...)
		windows = windows.Reshape(groups, x.Shape[0]*Shape(out).Size(), Shape(c.Size).Size()*x.Shape[1]/groups)
	}
	if w != nil {
		filters = w.Permute(ChannelsLast(w.Rank())...).Reshape(groups, w.Shape[0]/groups, w.Shape[1:].Size())
	}
	if y != nil {
		rows = y.Permute(ChannelsLast(y.Rank())...)
		rows = rows.Reshape(y.Shape[0]*Shape(out).Size(), groups, y.Shape[1]/groups).Swap(0, 1)
	}
	switch c.Result {
	case ConvInput:
		windows = rows.MatMul(filters).Reshape(slices.Concat(Shape{groups, y.Shape[0]}, out, c.Size, w.Shape[1:2])...)
		windows = windows.Permute(Inverse(order)...).
			Reshape(slices.Concat(Shape{y.Shape[0], groups * w.Shape[1]}, out, c.Size)...)
		return []*Node{c.Fold(windows)}
	case ConvWeight:
		filters = rows.T().Product(windows, MatMul{Wide: true})
		filters = filters.Reshape(slices.Concat(y.Shape[1:2], c.Size, Shape{x.Shape[1] / groups})...)
		return []*Node{filters.Permute(Inverse(ChannelsLast(rank + 2))...)}
	}
	rows = windows.MatMul(filters.T()).Swap(0, 1).Reshape(slices.Concat(x.Shape[:1], out, w.Shape[:1])...)
	return []*Node{rows.Permute(Inverse(ChannelsLast(rank + 2))...)}
}

// Inverse returns the permutation that undoes another.
func Inverse(order []int) []int {
	inverse := make([]int, len(order))
	for i, axis := range order {
		inverse[axis] = i
	}
	return inverse
}

// Grad implements [Differentiable].
func (c Conv) Grad(in, _, dy []*Node) []*Node {
	x, w, y := ConvParts(c, in, dy[0])
	var grads []*Node
	for part := range ConvOutput + 1 {
		if other := c; part != c.Result {
			other.Result = part
			operands := slices.Delete([]*Node{x, w, y}, int(part), int(part)+1)
			grads = append(grads, other.Of(operands[0], operands[1]))
		}
	}
	return grads
}
