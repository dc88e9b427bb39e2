package gpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compile"
	"github.com/kiln/kiln/internal/ir"
)

func scanClaim(n *ir.Node, scan *ir.Scan) compile.Claim {
	// Each kernel of each step takes about as long as this much arithmetic would.
	const launchFlops = 2e9
	return compile.Claim{Accepts: compile.Aligned(n), Flops: 2 * launchFlops * float64(scan.Steps), Sparse: true}
}

// scan compiles a loop's body, and returns a launcher that queues it for every step. A graph then holds them all.
func (b *builder) scan(s *compile.Step, scan *ir.Scan) (launcher, error) {
	target := b.target()
	target.Lanes = 1
	body, err := compile.Compile(scan.Body, target, b.opts)
	if err != nil {
		return nil, err
	}
	reserve(s, int64(body.Arena))
	literals := len(b.literalData)
	b.literalData = append(b.literalData, body.Literals...)
	return func(q *queue) error {
		all := slices.Concat(q.operands(s.In), q.operands(s.Out))
		addresses := make([]uintptr, len(all))
		inner := *q
		inner.arena, inner.in, inner.out = q.address(s.Scratch), addresses[:len(s.In)], addresses[len(s.In):]
		inner.firstLiteral, inner.followsKernel = literals, false
		for step := range scan.Steps {
			for i, slice := range compile.ScanSlices(s, step) {
				addresses[i] = all[slice.Operand] + uintptr(slice.Offset)
				if step == 0 && i < scan.States {
					if err := q.handle().Copy(addresses[i], all[i], int64(slice.Bytes)); err != nil {
						return err
					}
				}
			}
			for _, part := range body.Steps {
				if err := q.executable.launchers[part](&inner); err != nil {
					return err
				}
				inner.followsKernel = endsInKernel(part)
			}
		}
		return nil
	}, nil
}
