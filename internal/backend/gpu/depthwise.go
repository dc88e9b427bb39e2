package gpu

import (
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

func (b *builder) claimDepthwise(n *ir.Node) (compiler.Claim, bool) {
	c, ok := n.Attr.(ir.Conv)
	if !ok || b.opts.Unfused || c.Groups == 1 {
		return compiler.Claim{}, false
	}
	x, _, y := ir.ConvParts(c, ir.Types(n.In), n.Results[0])
	return compiler.ConvClaim(n), x.Shape[1] == c.Groups && y.Shape[1] == c.Groups && depthwise(n).Fits()
}

func depthwise(n *ir.Node) codegen.Depthwise {
	c := n.Attr.(ir.Conv)
	x, _, _ := ir.ConvParts(c, ir.Types(n.In), n.Results[0])
	return codegen.Depthwise{Conv: c, DType: x.DType, Batch: x.Shape[0]}
}

func (b *builder) depthwiseConv(s *compiler.Step, _ []byte) ([]*candidate, error) {
	var parts []*candidate
	for _, k := range depthwise(s.Call).Generate(b.codeTarget()) {
		parts = append(parts, b.generated(k, addresses(s.In[0], s.In[1], s.Out[0])))
	}
	return []*candidate{inTurn(parts...)}, nil
}
