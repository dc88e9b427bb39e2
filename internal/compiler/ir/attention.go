package ir

import (
	"fmt"
	"math"
	"slices"
)

// Attention is softmax(Scale * q kᵀ + bias) v, for q [B, H, T, D], k [B, G, S, D] and v [B, G, S, E], where each of
// G groups of heads shares its keys and values. After those come the bias, which has rank 4 and broadcasts, if
// Biased, and then a seed and a step, if Dropout is above 0. The second result is each row's log-sum-exp [B, H, T, 1].
// A row whose scores are all -Inf gives zeros.
type Attention struct {
	Scale  float64
	Causal bool // a query sees the keys up to its own position, counted from the first
	Biased bool
	// OnlyHides promises that the bias is 0 or -Inf. Any other may put a row's scores so far from 0, as padding of -1e9
	// does, that their log-sum-exp is too coarse to give the weights back.
	OnlyHides bool
	Dropout   float64
	// Mask is needed with dropout.
	Mask *DropoutMask
}

// DropoutMask is shared by all the passes of one attention, which must drop the same weights.
type DropoutMask struct {
	// Own is set once a second derivative needs the mask. No pass may then be a library's, which would draw another
	// and keep it to itself.
	Own bool
}

// Format leaves the address out of dumps and of the tuner's keys.
func (m *DropoutMask) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, m != nil && m.Own) }

// Of applies the composite.
func (a Attention) Of(in ...*Node) *Node { return Apply(a, attentionResults(in), in...)[0] }

func attentionResults(in []*Node) []Type {
	q, v := in[0], in[2]
	return []Type{{q.DType, q.Shape.With(3, v.Shape[3])}, {Promote(q.DType, F32), q.Shape.With(3, 1)}}
}

// Name implements [Composite].
func (Attention) Name() string { return "Attention" }

// grouped folds the heads that share keys into the rows: [B, H, T, D] becomes [B, G, H/G*T, D].
func grouped(x, k *Node) *Node {
	return x.Reshape(x.Shape[0], k.Shape[1], x.Shape[1]/k.Shape[1]*x.Shape[2], x.Shape[3])
}

// byGroup multiplies x [B, H, T, D] by m [B, G, D, E].
func byGroup(x, m *Node) *Node {
	return grouped(x, m).MatMul(m).Reshape(x.Shape.With(3, m.Shape[3])...)
}

// scores returns those of some queries. first is the position of the first of them, or nil for 0.
func (a Attention) scores(in []*Node, first *Node) *Node {
	s := byGroup(in[0], in[1].T()).Wide().Scale(a.Scale)
	if a.Biased {
		s = s.Add(in[3].Cast(s.DType))
	}
	if a.Causal {
		plane := Shape{s.Shape[2], s.Shape[3]}
		row := s.b.Iota(I32, plane, 0)
		if first != nil {
			row = row.Add(first)
		}
		s = s.b.Iota(I32, plane, 1).Le(row).Select(s, s.Scalar(math.Inf(-1)))
	}
	return s
}

func (a Attention) dropped(x *Node, in []*Node) *Node {
	if a.Dropout == 0 {
		return x
	}
	if x.b.Owner != nil { // a gradient is being traced through the expansion
		a.Mask.Own = true
	}
	u := Uniform(in[len(in)-2], in[len(in)-1], 0, x.Shape)
	return x.Scale(1 / (1 - a.Dropout)).Mask(u.Scalar(a.Dropout).Le(u))
}

// Expand implements [Composite].
func (a Attention) Expand(in []*Node) []*Node {
	blocks := a.inBlocks(in)
	if blocks == nil {
		return a.forward(in, nil)
	}
	_, out := blocks.Finish(nil, a.forward(blocks.in, blocks.first), false)
	return []*Node{blocks.joined(out[0]), blocks.joined(out[1])}
}

func (a Attention) forward(in []*Node, first *Node) []*Node {
	p, logSumExp := a.softmax(in, first)
	return []*Node{byGroup(a.dropped(p, in).Cast(in[2].DType), in[2]), logSumExp}
}

// softmax returns the weights of some queries, before dropout.
func (a Attention) softmax(in []*Node, first *Node) (p, logSumExp *Node) {
	s := a.scores(in, first)
	peak := s.Reduce(OpMax, 3).Detach()
	peak = peak.Eq(peak.Scalar(math.Inf(-1))).Select(peak.Scalar(0), peak)
	e := s.Sub(peak).Exp()
	sum := e.Sum(3)
	sum = sum.Not().Select(sum.Scalar(1), sum)
	return e.Mul(sum.Scalar(1).Div(sum)), sum.Log().Add(peak)
}

// Grad implements [Differentiable].
func (a Attention) Grad(in, y, dy []*Node) []*Node {
	if dy[0] == nil || dy[1] != nil {
		return nil
	}
	all := slices.Concat(in, y, dy[:1])
	grads := Apply(AttentionGrad{Forward: a}, Types(in[:3]), all...)
	if a.Biased {
		grads = append(grads, attentionBiasGrad{a}.of(all))
	}
	return grads
}

// AttentionGrad gives the gradients of q, k and v. After the forward inputs come its two results, and then the
// gradient of the first. Only a library reads the log-sum-exp.
type AttentionGrad struct {
	Forward Attention
	// Packed joins the three, which have one shape, along the heads.
	Packed bool
}

// Name implements [Composite].
func (AttentionGrad) Name() string { return "Attention" }

// weights returns what the values were weighted by, and the gradient of the scores, from [AttentionGrad]'s inputs.
func (a Attention) weights(all []*Node, first *Node) (p, ds *Node) {
	in, saved := all[:len(all)-3], all[len(all)-3:]
	p, _ = a.softmax(in, first)
	dp := a.dropped(byGroup(saved[2], in[2].T()).Wide(), in)
	return a.dropped(p, in), p.Mul(dp.Sub(saved[2].Wide().Mul(saved[0].Wide()).Sum(3)))
}

// Expand implements [Composite].
func (g AttentionGrad) Expand(all []*Node) []*Node {
	var grads []*Node
	if blocks := g.Forward.inBlocks(all[:len(all)-3]); blocks == nil {
		grads = g.backward(all, nil)
	} else {
		grads = blocks.gradients(all, g.backward(blocks.withSaved(all), blocks.first), nil)
	}
	if g.Packed {
		return []*Node{Concat(1, grads...)}
	}
	return grads
}

func (g AttentionGrad) backward(all []*Node, first *Node) []*Node {
	q, k, dy := all[0], all[1], all[len(all)-1]
	p, ds := g.Forward.weights(all, first)
	p, ds = p.Cast(q.DType), ds.Scale(g.Forward.Scale).Cast(q.DType)
	return []*Node{byGroup(ds, k), grouped(ds, k).T().MatMul(grouped(q, k)), grouped(p, k).T().MatMul(grouped(dy, k))}
}

// attentionBiasGrad gives the gradient of the bias, which few steps need, from the inputs of [AttentionGrad].
type attentionBiasGrad struct{ forward Attention }

func (g attentionBiasGrad) of(all []*Node) *Node { return Apply(g, Types(all[3:4]), all...)[0] }

func (attentionBiasGrad) Name() string { return "Attention" }

func (g attentionBiasGrad) Expand(all []*Node) []*Node {
	blocks := g.forward.inBlocks(all[:len(all)-3])
	if blocks == nil {
		_, ds := g.forward.weights(all, nil)
		return []*Node{ds.SumTo(all[3].Shape).Cast(all[3].DType)}
	}
	_, ds := g.forward.weights(blocks.withSaved(all), blocks.first)
	return []*Node{blocks.biasGradient(all[3], ds.SumTo(blocks.in[3].Shape))}
}

// PagedAttention is [Attention] with a bias, whose sequences share one store of keys [1, G, C, D] and one of values.
// After the bias comes the place along C of each sequence's keys, [B, S]. A key that the bias hides from every query is
// not read, so it may hold anything. There is one result.
type PagedAttention struct{ Scale float64 }

// Of applies the composite.
func (a PagedAttention) Of(q, k, v, bias, places *Node) *Node {
	return Apply(a, []Type{{q.DType, q.Shape.With(3, v.Shape[3])}}, q, k, v, bias, places)[0]
}

// Name implements [Composite].
func (PagedAttention) Name() string { return "Attention" }

// Expand implements [Composite].
func (a PagedAttention) Expand(in []*Node) []*Node {
	bias, places := in[3], in[4].Unsqueeze(1).Unsqueeze(3)
	seen := bias.Reduce(OpMax, 1, 2).Eq(bias.Scalar(math.Inf(-1))).Not().Swap(2, 3)
	k, v := in[1].Gather(2, places).Mask(seen), in[2].Gather(2, places).Mask(seen)
	return []*Node{Attention{Scale: a.Scale, Biased: true}.Of(in[0], k, v, bias)}
}
