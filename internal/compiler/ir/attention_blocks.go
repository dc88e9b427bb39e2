package ir

import (
	"math"
	"slices"
)

// Attention that no kernel takes goes through its queries in blocks, so that its memory is linear in the lengths.
const (
	blockScores  = 1 << 24 // in a block, unless that leaves it too few rows
	minBlockRows = 64
)

// queryBlocks is a loop over blocks of queries.
type queryBlocks struct {
	*Loop
	queries, size int
	in            []*Node // attention's inputs, for the block in hand
	first         *Node   // its first position
}

// inBlocks starts the loop, or returns nil if one block holds all the queries.
func (a Attention) inBlocks(in []*Node) *queryBlocks {
	q, b := in[0], in[0].b
	size := max(blockScores/max(q.Shape[0]*q.Shape[1]*in[1].Shape[2], 1), minBlockRows)
	if q.Shape[2] <= size || b.Portable {
		return nil
	}
	const spread = 0x632be59bd9b4e019
	return a.startBlocks(in, size, spread)
}

// startBlocks starts a loop over blocks of up to size queries, whose seeds are some large odd number apart.
func (a Attention) startBlocks(in []*Node, size int, spread int64) *queryBlocks {
	q, b := in[0], in[0].b
	steps := (q.Shape[2] + size - 1) / size
	l := &queryBlocks{Loop: NewLoop(b, steps), queries: q.Shape[2], in: slices.Clone(in)}
	l.size = min(((l.queries+steps-1)/steps+7)/8*8, size)
	step := l.Slice(b.Iota(I32, Shape{steps}, 0))
	l.in[0], l.first = l.rows(q, 0), step.Scale(float64(l.size))
	if a.Biased && in[3].Shape[2] > 1 {
		l.in[3] = l.rows(in[3], 0)
	}
	if a.Dropout > 0 {
		l.in[len(in)-2] = in[len(in)-2].Add(step.Mul(b.Const(I64, Scalar{I: spread})))
	}
	return l
}

// rows returns the block's part of x [B, H, T, D], which is padded at its end.
func (l *queryBlocks) rows(x *Node, fill float64) *Node {
	x = x.Pad(2, 0, l.Steps*l.size-l.queries, fill)
	return l.Slice(x.Reshape(x.Shape[0], x.Shape[1], l.Steps, l.size, x.Shape[3]).Permute(2, 0, 1, 3, 4))
}

// joined undoes rows, for a sequence of results.
func (l *queryBlocks) joined(x *Node) *Node {
	x = x.Permute(1, 2, 0, 3, 4)
	return x.Reshape(x.Shape[0], x.Shape[1], l.Steps*l.size, x.Shape[4]).Slice(2, 0, l.queries, 1)
}

// withSaved returns the inputs of the block's gradient, given those of the whole's. Rows of padding add nothing: their
// gradient is 0, and a log-sum-exp of +Inf keeps a library's weights for them finite.
func (l *queryBlocks) withSaved(all []*Node) []*Node {
	out, logSumExp, dy, d := all[len(all)-3], all[len(all)-2], all[len(all)-1], l.in[0].DType
	return slices.Concat(l.in, []*Node{l.rows(out.Cast(d), 0), l.rows(logSumExp, math.Inf(1)), l.rows(dy.Cast(d), 0)})
}

// biasGradient ends the loop, and returns the gradient of a bias from that of the block's part of it.
func (l *queryBlocks) biasGradient(bias, block *Node) *Node {
	if bias.Shape[2] > 1 {
		_, parts := l.Finish(nil, []*Node{block.Cast(bias.DType)}, false)
		return l.joined(parts[0])
	}
	l.DoubleBuffered = l.b.Owner == nil
	histories, _ := l.Finish([]*Node{l.State(bias.Wide().Like(0)).Add(block.Cast(bias.Wide().DType))}, nil, false)
	return l.Last(histories[0]).Cast(bias.DType)
}

// gradients ends the loop, and returns the gradients of q, k and v from a block's. If that has only some of the keys,
// their positions are given.
func (l *queryBlocks) gradients(qkv, block []*Node, keys *Node) []*Node {
	var sums []*Node
	for i := 1; i < 3; i++ {
		sum := l.State(qkv[i].Wide().Like(0))
		if keys == nil {
			sums = append(sums, sum.Add(block[i].Wide()))
		} else {
			sums = append(sums, sum.Scatter(2, keys, block[i], true))
		}
	}
	l.DoubleBuffered = l.b.Owner == nil // once tracing has ended, nothing takes this loop's gradient
	histories, dq := l.Finish(sums, block[:1], false)
	d := qkv[0].DType
	return []*Node{l.joined(dq[0]).Cast(d), l.Last(histories[0]).Cast(d), l.Last(histories[1]).Cast(d)}
}
