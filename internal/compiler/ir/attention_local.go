package ir

import (
	"math"
	"slices"
)

// LocalAttention is [Attention] in which a query sees only the keys near it, or those of its own sequence, or both.
// It is plain attention under a mask. Where that mask would be large, it is made for one block of queries at a time,
// and a block is given only the keys that its window reaches.
type LocalAttention struct {
	Plain Attention
	// Window, if above 0, hides the keys that are this many positions from a query, or more.
	Window int
	// Packed adds a last input, [B, 1, T, 1], with the number of each position's sequence. There are T keys.
	Packed bool
}

const (
	localRows = 512 // queries in a block
	// maxMaskRatio bounds a whole mask, in sizes of the queries. Every layer of a model reads the same one.
	maxMaskRatio = 8
)

// Of applies the composite.
func (a LocalAttention) Of(in ...*Node) *Node {
	if !a.needsBlocks(in) {
		whole, in := a.whole(in)
		return whole.Of(in...)
	}
	return Apply(a, attentionResults(in), in...)[0]
}

// Name implements [Composite].
func (LocalAttention) Name() string { return "Attention" }

// split returns the inputs of plain attention, and the sequences' numbers or nil.
func (a LocalAttention) split(in []*Node) (plain []*Node, sequences *Node) {
	if a.Packed {
		return in[:len(in)-1], in[len(in)-1]
	}
	return in, nil
}

// reach returns how many of all the keys a block of queries is given.
func (a LocalAttention) reach(rows, keys int) int {
	if a.Window == 0 {
		return keys
	}
	const tile = 128
	rows += a.Window - 1
	if !a.Plain.Causal {
		rows += a.Window - 1
	}
	return min((rows+tile-1)/tile*tile, keys)
}

func (a LocalAttention) needsBlocks(in []*Node) bool {
	q, keys := in[0].Shape, in[1].Shape[2]
	if q[2] <= localRows || in[0].b.Portable {
		return false
	}
	savesTime := a.reach(localRows, keys) <= keys/4
	return savesTime || q[0]*q[2]*keys > max(maxMaskRatio*q.Size(), blockScores)
}

// masked returns plain attention that hides the keys that seen does not show, and its inputs.
func (a LocalAttention) masked(in []*Node, seen *Node) (Attention, []*Node) {
	plain, b, d := a.Plain, in[0].b, in[0].DType
	if !plain.Biased {
		plain.Biased, plain.OnlyHides, in = true, true, slices.Insert(slices.Clone(in), 3, b.Full(d, 0))
	}
	bias := seen.Select(in[3], b.Full(in[3].DType, math.Inf(-1)))
	return plain, slices.Replace(slices.Clone(in), 3, 4, bias)
}

// near returns which keys [1, 1, 1, S] are in the window of which queries [1, 1, T, 1], given their positions.
func (a LocalAttention) near(queries, keys *Node) *Node {
	if a.Window == 0 {
		return keys.b.Full(Bool, 1)
	}
	return keys.Sub(queries).Abs().Lt(keys.Scalar(float64(a.Window)))
}

func positions(b *Builder, axis, length int) *Node {
	return b.Iota(I32, Shape{1, 1, 1, 1}.With(axis, length), axis)
}

// whole returns the same attention under one mask.
func (a LocalAttention) whole(all []*Node) (Attention, []*Node) {
	in, sequences := a.split(all)
	seen := a.near(positions(in[0].b, 2, in[0].Shape[2]), positions(in[0].b, 3, in[1].Shape[2]))
	if a.Packed {
		seen = seen.And(sequences.Eq(sequences.T()))
	}
	return a.masked(in, seen)
}

// localBlocks is a loop over blocks of queries, each of which is plain attention.
type localBlocks struct {
	*queryBlocks
	plain Attention
	keys  *Node // the positions of the block's keys, [1, 1, K, 1], or nil if it has all
}

func (a LocalAttention) startBlocks(all []*Node) localBlocks {
	in, sequences := a.split(all)
	b, length := in[0].b, in[1].Shape[2]
	// A loop's body does not keep the BF16 precision, and would get no fused kernel.
	if in = slices.Clone(in); b.Here().Precision == PrecisionBF16 && in[0].DType == F32 {
		for i := range 3 + bit(a.Plain.Biased) {
			in[i] = in[i].Cast(BF16)
		}
	}
	const spread = 0x2545f4914f6cdd1d // not that of the blocks that plain attention may make of these
	l := localBlocks{queryBlocks: a.Plain.startBlocks(in, localRows, spread)}
	reach := a.reach(l.size, length)
	queries, keys := positions(b, 2, l.size).Add(l.first), positions(b, 3, reach)
	if reach < length {
		start := l.first.Shift(float64(1-a.Window)).Binary(OpMax, b.Full(I32, 0))
		keys = keys.Add(start.Binary(OpMin, b.Full(I32, float64(length-reach))))
		l.keys = keys.T()
		l.in[1], l.in[2] = l.reached(in[1]), l.reached(in[2])
		if a.Plain.Biased && in[3].Shape[3] > 1 {
			l.in[3] = l.in[3].Gather(3, keys)
		}
	}
	seen := a.near(queries, keys)
	if a.Packed {
		seen = seen.And(l.rows(sequences, 0).Eq(l.reached(sequences).T()))
	}
	if a.Plain.Causal {
		seen, a.Plain.Causal = seen.And(keys.Le(queries)), false
	}
	l.plain, l.in = a.masked(l.in, seen)
	return l
}

// reached returns the block's part of x [B, G, S, D].
func (l localBlocks) reached(x *Node) *Node {
	if l.keys == nil {
		return x
	}
	return x.Gather(2, l.keys)
}

// Expand implements [Composite].
func (a LocalAttention) Expand(in []*Node) []*Node {
	l := a.startBlocks(in)
	_, out := l.Finish(nil, Apply(l.plain, attentionResults(l.in), l.in...), false)
	return []*Node{l.joined(out[0]).Cast(in[0].DType), l.joined(out[1])}
}

// Grad implements [Differentiable].
func (a LocalAttention) Grad(in, y, dy []*Node) []*Node {
	if dy[0] == nil || dy[1] != nil {
		return nil
	}
	all := slices.Concat(in, y, dy[:1])
	grads := Apply(localAttentionGrad{forward: a}, Types(in[:3]), all...)
	if a.Plain.Biased {
		grads = append(grads, Apply(localAttentionGrad{forward: a, ofBias: true}, Types(in[3:4]), all...)...)
	}
	return grads
}

// localAttentionGrad gives the gradients of q, k and v, or that of the bias. Its inputs are as for [AttentionGrad].
type localAttentionGrad struct {
	forward LocalAttention
	ofBias  bool
}

func (localAttentionGrad) Name() string { return "Attention" }

func (g localAttentionGrad) Expand(all []*Node) []*Node {
	l := g.forward.startBlocks(all[:len(all)-3])
	if !g.ofBias {
		return l.gradients(all, Apply(AttentionGrad{Forward: l.plain}, Types(l.in[:3]), l.withSaved(all)...), l.keys)
	}
	bias, block := all[3], attentionBiasGrad{l.plain}.of(l.withSaved(all)).Wide()
	shape := bias.Shape.With(2, min(bias.Shape[2], l.size))
	if l.keys != nil && shape[3] > 1 {
		reached := block.SumTo(shape.With(3, block.Dim(3)))
		block = l.b.Full(block.DType, 0, shape...).Scatter(3, l.keys.T(), reached, true)
	}
	return []*Node{l.biasGradient(bias, block.SumTo(shape))}
}
