package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// shortRun is the fewest neighbouring elements that a reduction can read without wasting much of each access.
const shortRun = 64

// stageReductions takes a reduction in two stages if it would read short runs that lie far apart, as a group norm
// does on channels-last images. The first stage then reads straight through memory, and the second has little to do.
func stageReductions(g *ir.Graph, t *Target) *ir.Graph {
	ls := newLayouts(t)
	return g.Rewrite(func(_ *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		r, ok := old.Attr.(ir.Reduce)
		if !ok || in[0].Size() <= tinyKernel {
			return nil
		}
		x, run, far := in[0], 1, slices.Clone(r.Axes)
		var near []int
		for _, axis := range slices.Backward(ls.of(x).order(x.Shape)) {
			if i := slices.Index(far, axis); i >= 0 {
				far, near, run = slices.Delete(far, i, i+1), append(near, axis), run*x.Shape[axis]
			} else if x.Shape[axis] > 1 {
				break
			}
		}
		if run == 1 || run >= shortRun || x.Size()/old.Size()/run < shortRun {
			return nil
		}
		return x.Reduce(r.Op, far...).Reduce(r.Op, near...)
	})
}
