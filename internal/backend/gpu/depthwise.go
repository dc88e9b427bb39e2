package gpu

import (
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/driver"
)

// depthwise describes a convolution, and reports whether it is one that runs on our own kernels.
func (b *builder) depthwise(n *ir.Node, c ir.Conv) (codegen.Depthwise, bool) {
	x, _, y := ir.ConvParts(c, ir.Types(n.In), n.Results[0])
	d := codegen.Depthwise{Conv: c, DType: x.DType, Batch: x.Shape[0]}
	return d, !b.opts.Unfused && c.Groups > 1 && x.Shape[1] == c.Groups && y.Shape[1] == c.Groups && d.Fits()
}

func (b *builder) depthwiseConv(s *compiler.Step, d codegen.Depthwise) launcher {
	kernels := d.Generate(b.codeTarget())
	functions := make([]*driver.Function, len(kernels))
	for i, k := range kernels {
		functions[i] = b.function(k)
	}
	reserve(s, int64(kernels[0].Scratch))
	return func(q *queue) error {
		q.args.Reset()
		for _, address := range []uintptr{q.operand(s.In[0]), q.operand(s.In[1]), q.operand(s.Out[0]), q.address(s.Scratch)} {
			q.args.Pointer(address)
		}
		for i, k := range kernels {
			config := driver.Config{Grid: [3]int{k.Blocks}, Block: [3]int{k.Threads}, Overlap: b.device.sm() >= 90 && (i > 0 || q.followsKernel)}
			if err := functions[i].Launch(q.handle(), config, &q.args); err != nil {
				return err
			}
		}
		return nil
	}
}
