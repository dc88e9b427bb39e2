package gpu

import (
	"cmp"
	"errors"
	"slices"

	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// nested is a plan that runs inside one step of another, in that step's scratch memory.
type nested struct {
	*compiler.Plan
	firstLiteral int
}

func (b *builder) compileNested(g *ir.Graph, target compiler.Target) (nested, error) {
	target.Lanes = 1
	plan, err := compiler.Compile(b.ctx, g, target, b.opts)
	if err != nil {
		return nested{}, err
	}
	n := nested{plan, len(b.literalData)}
	b.literalData = append(b.literalData, plan.Literals...)
	return n, nil
}

// enter returns the queue for a nested plan's steps.
func (n nested) enter(q *queue, in, out []uintptr) *queue {
	inner := *q
	inner.arena, inner.in, inner.out = q.scratch, in, out
	inner.firstLiteral, inner.followsKernel = n.firstLiteral, false
	return &inner
}

func claimScan(_ *builder, n *ir.Node) (compiler.Claim, bool) {
	scan, ok := n.Attr.(*ir.Scan)
	if !ok {
		return compiler.Claim{}, false
	}
	// Each step takes about as long as this much arithmetic would.
	const stepFlops = 3e9
	return compiler.Claim{
		Accepts: compiler.Aligned(n), Flops: stepFlops * float64(scan.Steps), LowOccupancy: true,
	}, true
}

// scan compiles a loop's body, and queues it for every step. A graph then holds them all.
func (b *builder) scan(s *compiler.Step, _ []byte) ([]*candidate, error) {
	scan, inLoop := s.Call.Attr.(*ir.Scan), *b
	inLoop.loop = scan
	body, err := inLoop.compileNested(scan.Body, inLoop.target())
	if err != nil {
		return nil, err
	}
	wrap, last := inLoop.wrapAround(body.Steps), len(body.Steps)-1
	return []*candidate{{scratch: body.Arena, launch: func(q *queue) error {
		all := slices.Concat(q.operands(s.In), q.operands(s.Out))
		addresses := make([]uintptr, len(all))
		inner := body.enter(q, addresses[:len(s.In)], addresses[len(s.In):])
		var carried launcher // the last step's last part, joined with this step's first
		for step := range scan.Steps {
			for i, slice := range compiler.ScanSlices(s, step) {
				addresses[i] = all[slice.Operand] + uintptr(slice.Offset)
				if step == 0 && i < scan.States {
					if err := q.handle().Copy(addresses[i], all[i], int64(slice.Bytes)); err != nil {
						return err
					}
				}
			}
			for i, part := range body.Steps {
				launch := q.executable.launchers[part]
				if i == 0 && carried != nil {
					launch = carried
				} else if i == last && wrap != nil && step < scan.Steps-1 {
					carried = wrap(inner)
					break
				}
				if err := launch(inner); err != nil {
					return err
				}
				inner.followsKernel = endsInKernel(part)
			}
		}
		return nil
	}}}, nil
}

// expansion runs a call that was claimed, and that nothing would take after all, as the ops that define it.
func (b *builder) expansion(s *compiler.Step, _ []byte) ([]*candidate, error) {
	_, native := s.Call.Attr.(ir.Native)
	if a, _, _ := attentionOf(s.Call); native || a.Dropout > 0 {
		return nil, errors.New("it has no other way to run")
	}
	g, nodes := &ir.Graph{}, &ir.Builder{Site: s.Call.Site}
	var in []*ir.Node
	for i, o := range s.In {
		view := ir.View{Start: []int{o.Offset}}
		for _, stride := range o.Strides {
			view.Walks = append(view.Walks, ir.Walk{Step: stride})
		}
		g.Inputs = append(g.Inputs, ir.Type{DType: o.Buffer.DType, Shape: ir.Shape{o.Buffer.Len}})
		in = append(in, nodes.Input(i, g.Inputs[i]).View(o.Shape, view))
	}
	for i, y := range s.Call.Attr.(ir.Composite).Expand(in) {
		order, strides := ir.Range(y.Rank()), s.Out[i].Strides
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(strides[b], strides[a]) })
		g.Outputs = append(g.Outputs, y.Cast(s.Out[i].Buffer.DType).Permute(order...))
	}
	target := b.target()
	target.Terms = 0 // or a sum of products would be joined again
	plan, err := b.compileNested(g.Collect(), target)
	if err != nil {
		return nil, err
	}
	return []*candidate{{scratch: plan.Arena, launch: func(q *queue) error {
		buffers := make([]uintptr, len(s.In))
		for i, o := range s.In {
			buffers[i] = q.address(o.Buffer.Storage)
		}
		inner := plan.enter(q, buffers, q.operands(s.Out))
		for _, part := range plan.Steps {
			if err := q.executable.launchers[part](inner); err != nil {
				return err
			}
		}
		return nil
	}}}, nil
}
