package ops

import (
	"github.com/kiln/kiln/internal/compiler/ir"
)

const lossAttrs = "ignore_index:i reduction=none|sum|mean"

var lossOps = map[string]op{
	"NegativeLogLikelihoodLoss": one("x target weight?", lossAttrs, func(c *call) *ir.Node {
		return c.likelihood(c.in[0])
	}),
	"SoftmaxCrossEntropyLoss": {"x target weight?", lossAttrs, 2, func(c *call) []*ir.Node {
		logProbs := c.in[0].Softmax(1, true)
		return []*ir.Node{c.likelihood(logProbs), logProbs}
	}},
}

func (c *call) likelihood(logProbs *ir.Node) *ir.Node {
	target := c.in[1].Cast(ir.I64)
	counts := c.b.Full(ir.Bool, 1, target.Shape...)
	if c.has("ignore_index") {
		counts = target.Eq(c.intVector(c.int("ignore_index", 0))).Not()
	}
	at := c.checked(target.Mask(counts), logProbs.Dim(1)).Unsqueeze(1)
	weight := counts.Cast(logProbs.Wide().DType)
	if w := c.optional(2); w != nil {
		weight = along(w, logProbs, 1).Gather(1, at).Squeeze(1).Wide().Mask(counts)
	}
	loss := logProbs.Gather(1, at).Squeeze(1).Neg().Mul(weight).Mask(counts)
	switch c.text("reduction", "mean") {
	case "sum":
		loss = loss.All(ir.OpAdd)
	case "mean":
		loss = loss.All(ir.OpAdd).Div(weight.All(ir.OpAdd))
	}
	return loss.Cast(logProbs.DType)
}
