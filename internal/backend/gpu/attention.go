package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/cudnn"
)

// tokenMajor keeps each token's heads together, so that joining them costs nothing.
var tokenMajor = []int{0, 2, 1, 3}

func attentionOf(n *ir.Node) (a ir.Attention, backward, ok bool) {
	if grad, backward := n.Attr.(ir.AttentionGrad); backward {
		return grad.Forward, true, true
	}
	a, ok = n.Attr.(ir.Attention)
	return a, false, ok
}

func (b *builder) describeAttention(n *ir.Node, a ir.Attention, backward bool) cudnn.Attention {
	q, k, v := n.In[0].Shape, n.In[1].Shape, n.In[2].Shape
	dense := func(s ir.Shape) cudnn.Strides {
		return cudnn.Strides{Batch: int64(s[1:].Size()), Head: int64(s[3]), Row: int64(s[1] * s[3])}
	}
	op := cudnn.Attention{
		Backward: backward, Stats: !backward, Type: dnnTypes[b.computedIn(n)],
		Batch: q[0], Heads: q[1], KVHeads: k[1], QueryLen: q[2], KeyLen: k[2], HeadSize: q[3], ValueSize: v[3],
		Q: dense(q), K: dense(k), V: dense(v), O: dense(q.With(3, v[3])),
		Scale: float32(a.Scale), Causal: a.Causal, Dropout: float32(a.Dropout),
		Deterministic: backward && b.opts.Tuning == backend.Deterministic, MaxWorkspace: b.opts.Workspace,
	}
	if backward {
		op.DO, op.DQ, op.DK, op.DV = op.O, op.Q, op.K, op.V
		if grad, _ := n.Attr.(ir.AttentionGrad); grad.Packed {
			packed := dense(n.Results[0].Shape)
			op.DQ, op.DK, op.DV = packed, packed, packed
		}
	}
	if a.Biased {
		bias := n.In[3].Shape
		op.HasBias, op.Bias = true, attentionStrides(bias, bias.Strides())
	}
	return op
}

func attentionStrides(shape ir.Shape, strides []int) cudnn.Strides {
	stride := func(axis int) int64 { return int64(strides[axis] * min(shape[axis]-1, 1)) }
	return cudnn.Strides{Batch: stride(0), Head: stride(1), Row: stride(2)}
}

func (b *builder) claimAttention(n *ir.Node) (compiler.Claim, bool) {
	a, backward, ok := attentionOf(n)
	_, ours := b.claimFlashDropout(n)
	if !ok || ours || a.Dropout > 0 && a.Mask.Own || !b.computedIn(n).IsHalf() || b.device.dnnVersion() == 0 ||
		a.Biased && n.In[3].Shape[3] != n.In[1].Shape[2] {
		return compiler.Claim{}, false
	}
	// With dropout, one pass cannot be cuDNN's without the other, since it keeps the mask to itself.
	for _, pass := range []bool{backward, backward != (a.Dropout > 0)} {
		op := b.describeAttention(n, a, pass)
		coarse := pass && a.Biased && !a.OnlyHides // the backward pass takes its weights from the log-sum-exp
		if coarse || op.Supported(b.device.dnnVersion(), b.device.sm()) != nil || !b.probe(op) {
			return compiler.Claim{}, false
		}
	}
	return attentionClaim(n, a.Biased, backward), true
}

func attentionClaim(n *ir.Node, biased, backward bool) compiler.Claim {
	heads := []int{0, 1, 2} // the inputs that are [B, H, T, D]
	c := compiler.Claim{Out: [][]int{tokenMajor}, NarrowOut: []int{0}, In: make([][]int, len(n.In))}
	c.Flops = 4 * float64(n.In[0].Size()) * float64(n.In[1].Shape[2])
	if backward {
		heads = append(heads, len(n.In)-3, len(n.In)-1)
		c.Out, c.NarrowOut, c.Flops = slices.Repeat(c.Out, len(n.Results)), ir.Range(len(n.Results)), 3*c.Flops
	}
	for _, i := range heads {
		c.In[i] = tokenMajor
	}
	c.Narrow = heads
	if biased {
		c.Narrow = append(slices.Clip(heads), 3)
	}
	c.Accepts = func(input int, strides []int, offset int) bool {
		ok := slices.Contains(heads, input) && strides[3] == 1 && offset%8 == 0
		for axis := 0; ok && axis < 3; axis++ {
			ok = n.In[input].Shape[axis] == 1 || strides[axis] > 0 && strides[axis]%8 == 0
		}
		return ok
	}
	return c
}

func (b *builder) attention(s *compiler.Step, saved []byte) ([]*candidate, error) {
	a, backward, _ := attentionOf(s.Call)
	op, given := b.describeAttention(s.Call, a, backward), len(s.In)
	strides := func(i int) cudnn.Strides { return attentionStrides(s.In[i].Shape, s.In[i].Strides) }
	op.Q, op.K, op.V = strides(0), strides(1), strides(2)
	if backward {
		given -= 3
		op.O, op.DO = strides(given), strides(given+2)
	}
	return b.dnnCandidates(s, op, 1, saved, func(in, out []uintptr) cudnn.Operands {
		if len(out) == 1 { // the gradients are packed
			token := uintptr(op.Heads * op.HeadSize * s.Out[0].Buffer.DType.Size())
			out = []uintptr{out[0], out[0] + token, out[0] + 2*token}
		}
		o := cudnn.Operands{Q: in[0], K: in[1], V: in[2], O: out[0], Stats: out[1]}
		if backward {
			o.O, o.Stats, o.DO, o.DQ, o.DK, o.DV = in[given], in[given+1], in[given+2], out[0], out[1], out[2]
		}
		if a.Biased {
			o.Bias = in[3]
		}
		if a.Dropout > 0 {
			o.Seed, o.Offset = in[given-2], in[given-1]
		}
		return o
	})
}
