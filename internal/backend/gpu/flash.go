package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/driver"
)

// describeFlash returns the sizes of either pass of attention, or false if our flash kernels do not take it. They take
// both passes or neither. The backward one adds in no fixed order.
func (b *builder) describeFlash(n *ir.Node) (f codegen.Flash, ok bool) {
	a, _, ok := attentionOf(n)
	if !ok {
		return f, false
	}
	q, k := n.In[0].Shape, n.In[1].Shape
	f = codegen.Flash{
		Batch: q[0], Heads: q[1], Groups: k[1], Queries: q[2], Keys: k[2], Element: b.computedIn(n),
		Scale: a.Scale, Dropout: a.Dropout, Causal: a.Causal, Biased: a.Biased,
	}
	if a.Biased {
		bias := n.In[3].Shape
		ok, f.BiasBatch = a.OnlyHides && bias[1:].Equal(ir.Shape{1, 1, f.Keys}), min(bias[0]-1, 1)*f.Keys
	}
	return f, ok && b.hopper() && b.opts.Tuning != backend.Deterministic &&
		f.Element.IsHalf() && q[3] == codegen.FlashWidth && n.In[2].Shape[3] == q[3] && f.Fits() &&
		(a.Dropout == 0 || !a.Mask.Own)
}

func (b *builder) claimFlash(n *ir.Node) (compiler.Claim, bool) {
	f, ok := b.describeFlash(n)
	if !ok || f.Dropout == 0 && b.opts.Unfused {
		return compiler.Claim{}, false
	}
	_, backward, _ := attentionOf(n)
	return attentionClaim(n, f.Biased, backward), true
}

// claimFlashDropout takes what must not be left to a trial, since the passes would then drop different weights.
func (b *builder) claimFlashDropout(n *ir.Node) (compiler.Claim, bool) {
	if a, _, _ := attentionOf(n); a.Dropout == 0 {
		return compiler.Claim{}, false
	}
	return b.claimFlash(n)
}

func (b *builder) timedFlash(s *compiler.Step, _ []byte) ([]*candidate, error) {
	candidates, err := b.flash(s, nil)
	candidates[0].saved = func() []byte { return nil }
	return candidates, err
}

func (b *builder) flash(s *compiler.Step, _ []byte) ([]*candidate, error) {
	f, _ := b.describeFlash(s.Call)
	_, backward, _ := attentionOf(s.Call)
	given := len(s.In)
	if backward {
		given -= 3
	}
	var bias, seed, step compiler.Operand
	if f.Biased {
		bias = s.In[3]
	}
	if f.Dropout > 0 {
		seed, step = s.In[given-2], s.In[given-1]
	}
	if !backward {
		return []*candidate{b.generated(f.Forward(), headsThen(s.In[:3], bias, seed, step, s.Out[0], s.Out[1]))}, nil
	}

	y, stats, dy := s.In[given], s.In[given+1], s.In[given+2]
	grads, packed := s.Out, len(s.Out) == 1
	if packed {
		grads = slices.Repeat(grads, 3)
		for i := range grads {
			grads[i].Offset += i * f.Heads * codegen.FlashWidth
		}
	}
	k := f.Backward(y.Strides, dy.Strides, packed, b.codeTarget())
	return []*candidate{inTurn(
		b.generated(k[0], addresses(y, stats, dy, seed, step)),
		b.generated(k[1], headsThen(append(s.In[:3:3], dy), bias, grads[1], grads[2])),
		b.generated(k[2], addresses(grads...)),
	)}, nil
}

// headsThen returns a lead for [builder.generated] that passes tensor maps of some operands [B, H, T, D], and then the
// addresses of others.
func headsThen(mapped []compiler.Operand, others ...compiler.Operand) func(q *queue) error {
	rest := addresses(others...)
	return func(q *queue) error {
		for _, o := range mapped {
			axis := func(i int) driver.Axis {
				if o.Shape[i] == 1 { // which may have any stride
					return driver.Axis{Length: 1, Pitch: 2 * o.Shape[3]}
				}
				return driver.Axis{Length: o.Shape[i], Pitch: 2 * o.Strides[i]}
			}
			err := q.args.TensorMap(q.operand(o), codegen.BoxRows, o.Shape[3], axis(2), axis(1), axis(0))
			if err != nil {
				return err
			}
		}
		return rest(q)
	}
}
