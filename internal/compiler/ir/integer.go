package ir

// IntegerMatMul multiplies bytes exactly, each less its zero point, and sums them in int32. Its inputs are x U8
// [B, M, K], w I8 [B, N, K], the zero point of x, and those of the rows of w, [B, N]. The result is [B, M, N].
type IntegerMatMul struct {
	// Inner is the length of the rows, which zeros pad to whole words.
	Inner int
}

// IntegerProduct applies an [IntegerMatMul] to rows that are not yet padded, and zero points that broadcast.
func IntegerProduct(x, w, xZero, wZero *Node) *Node {
	m := IntegerMatMul{Inner: x.Dim(2)}
	pad := func(rows *Node) *Node { return rows.Pad(2, 0, -m.Inner&(wordBytes-1), 0) }
	xZero, wZero = xZero.Cast(I32).Reshape(), wZero.Cast(I32).Broadcast(w.Shape[:2])
	return Apply(m, []Type{{I32, x.Shape.With(2, w.Dim(1))}}, pad(x), pad(w), xZero, wZero)[0]
}

// Name implements [Composite].
func (IntegerMatMul) Name() string { return "IntegerMatMul" }

// Expand implements [Composite].
func (m IntegerMatMul) Expand(in []*Node) []*Node {
	centered := func(rows, zero *Node) *Node { return rows.Slice(2, 0, m.Inner, 1).Cast(I32).Sub(zero) }
	return []*Node{centered(in[0], in[2]).MatMul(centered(in[1], in[3].Unsqueeze(2)).T())}
}
