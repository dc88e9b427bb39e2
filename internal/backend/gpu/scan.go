package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

func scanClaim(n *ir.Node, scan *ir.Scan) compiler.Claim {
	// Each step takes about as long as this much arithmetic would.
	const stepFlops = 3e9
	return compiler.Claim{Accepts: compiler.Aligned(n), Flops: stepFlops * float64(scan.Steps), Sparse: true}
}

// scan compiles a loop's body, and returns a launcher that queues it for every step. A graph then holds them all.
func (b *builder) scan(s *compiler.Step, scan *ir.Scan) (launcher, error) {
	target := b.target()
	target.Lanes = 1
	body, err := compiler.Compile(b.ctx, scan.Body, target, b.opts)
	if err != nil {
		return nil, err
	}
	reserve(s, int64(body.Arena))
	literals := len(b.literalData)
	b.literalData = append(b.literalData, body.Literals...)
	parts, turn := b.joinProducts(scan, body.Steps)
	if err := b.startCompiling()(); err != nil {
		return nil, err
	}
	return func(q *queue) error {
		all := slices.Concat(q.operands(s.In), q.operands(s.Out))
		addresses := make([]uintptr, len(all))
		inner := *q
		inner.arena, inner.in, inner.out = q.address(s.Scratch), addresses[:len(s.In)], addresses[len(s.In):]
		inner.firstLiteral, inner.followsKernel = literals, false
		var waiting launcher // the last step's last part, joined with this step's first
		for step := range scan.Steps {
			for i, slice := range compiler.ScanSlices(s, step) {
				addresses[i] = all[slice.Operand] + uintptr(slice.Offset)
				if step == 0 && i < scan.States {
					if err := q.handle().Copy(addresses[i], all[i], int64(slice.Bytes)); err != nil {
						return err
					}
				}
			}
			for i, part := range parts {
				launch := part.launch
				if i == 0 && waiting != nil {
					launch = waiting
				} else if i == len(parts)-1 && turn != nil && step < scan.Steps-1 {
					waiting = turn(&inner)
					break
				}
				if err := launch(&inner); err != nil {
					return err
				}
				inner.followsKernel = part.endsInKernel
			}
		}
		return nil
	}, nil
}
