package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// The places of attention's inputs after q, k and v.
const biasInput, placesInput = 3, 4

// attentionOf returns the forward attention that n is, paged or not.
func attentionOf(n *ir.Node) (ir.Attention, bool) {
	if paged, ok := n.Attr.(ir.PagedAttention); ok {
		return ir.Attention{Scale: paged.Scale, Biased: true}, true
	}
	a, ok := n.Attr.(ir.Attention)
	return a, ok
}

func claimAttention(n *ir.Node) (compiler.Claim, bool) {
	a, ok := attentionOf(n)
	if !ok || a.Dropout > 0 {
		return compiler.Claim{}, false
	}
	floats := ir.Range(min(len(n.In), placesInput))
	unreadable := func(x *ir.Node) bool { return x.DType != ir.F32 && !x.DType.IsHalf() }
	if slices.ContainsFunc(n.In[:len(floats)], unreadable) {
		return compiler.Claim{}, false
	}
	return compiler.Claim{
		Out:    [][]int{{0, 2, 1, 3}}, // a token's heads side by side, as the next product wants them
		Widens: floats,
		Flops:  4 * float64(n.In[0].Size()) * float64(n.In[1].Shape[2]),
		Accepts: func(input int, strides []int, _ int) bool {
			if input == placesInput {
				return true
			}
			return slices.Min(strides) >= 0 &&
				(strides[3] == 1 || n.In[input].Shape[3] == 1 || input == biasInput && strides[3] == 0)
		},
	}, true
}

func (b builder) attention(s *compiler.Step) (action, error) {
	a, _ := attentionOf(s.Call)
	q, k, v := s.In[0], s.In[1], s.In[2]
	return func(m *memory) error {
		call := simd.Attention{
			Batch: q.Shape[0], Heads: q.Shape[1], Groups: k.Shape[1], Queries: q.Shape[2], Keys: k.Shape[2],
			Width: q.Shape[3], ValueWidth: v.Shape[3], Scale: float32(a.Scale), Causal: a.Causal,
			RoundToBF16: s.Call.Precision == ir.PrecisionBF16 && s.Out[0].Buffer.DType == ir.F32,
			Q:           m.heads(q), K: m.heads(k), V: m.heads(v), Out: m.heads(s.Out[0]),
		}
		if a.Biased {
			call.Bias = m.heads(s.In[biasInput])
		}
		if len(s.In) > placesInput {
			call.Keys, call.Places = s.In[placesInput].Shape[1], m.places(s.In[placesInput], k.Shape[2])
		} else {
			call.LogSumExp = m.floats(s.Out[1])
		}
		b.pool.Attention(&call)
		return nil
	}, nil
}

// heads returns an operand with four axes, which repeats along those of length 1.
func (m *memory) heads(o compiler.Operand) simd.Heads {
	h := simd.Heads{Floats: m.stored(o)}
	for axis, length := range o.Shape {
		if length > 1 {
			h.Strides[axis] = o.Strides[axis]
		}
	}
	return h
}

// places returns a function that reads an operand's rows. It clamps them to the capacity, as a gather would.
func (m *memory) places(o compiler.Operand, capacity int) func(dst []int, batch, key int) {
	data := m.of(o.Buffer.Storage)
	return func(dst []int, batch, key int) {
		start := o.Offset + batch%o.Shape[0]*o.Strides[0] + key*o.Strides[1]
		for i := range dst {
			dst[i] = int(min(max(o.Buffer.DType.Get(data, start+i*o.Strides[1]).I, 0), int64(capacity-1)))
		}
	}
}
