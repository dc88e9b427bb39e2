package nn

import (
	"math"

	"github.com/kiln/kiln"
)

// Temperature divides the scores before [Sample] draws. The default is 1, and 0 always takes the highest score.
func Temperature(t float64) Option { return option("Temperature", t) }

// TopK makes [Sample] draw among the k likeliest classes.
func TopK(k int) Option { return option("TopK", k) }

// TopP makes [Sample] draw among the fewest likeliest classes whose probabilities add up to p, after any [TopK].
func TopP(p float64) Option { return option("TopP", p) }

// Draws gives [Sample] its random numbers in place of the engine's: one for each row, from 0 up to 1. A caller who
// brings its own gets the same classes whatever else the engine is running.
func Draws(uniform kiln.Tensor) Option { return option("Draws", uniform) }

// Sample draws a class from the softmax of each row of raw scores [..., C], and returns them as Int64 [...].
// A score of -Inf is never drawn. A row with a NaN, a +Inf or no finite score gives -1, which no table takes.
//
// Its options are [Temperature], [TopK], [TopP] and [Draws]. For a temperature that changes from run to run with no
// compile, divide the scores by an input.
func Sample(logits kiln.Tensor, opts ...Option) kiln.Tensor {
	o, g := parse(opts, "Temperature", "TopK", "TopP", "Draws"), logits.Graph()
	o.require(logits.Rank() > 0 && logits.Dim(-1) > 0, "the scores are %v, and need an axis of classes",
		node(logits).Type)
	o.check(logits)
	classes, rows := logits.Dim(-1), node(logits).Shape[:logits.Rank()-1]
	temperature := get(o, "Temperature", 1.0)
	k := get(o, "TopK", classes)
	p := get(o, "TopP", 1.0)
	u := get(o, "Draws", kiln.Tensor{})
	o.require(temperature >= 0 && !math.IsInf(temperature, 0),
		"the temperature is %v, and must be finite and 0 or more", temperature)
	o.require(k > 0, "TopK is %d, and must be at least 1", k)
	o.require(0 < p && p <= 1, "TopP is %v, and must be above 0 and at most 1", p)
	if !u.IsZero() {
		o.require(u.DType().IsFloat() && node(u).Shape.Equal(rows),
			"the draws are %v, and must be a float for each row of %v", node(u).Type, node(logits).Type)
	}
	o.check(logits)

	x := tensor(node(logits).Wide()).Detach()
	peak := x.Max(-1)
	// Nothing that follows from the scores is checked: a cache behind them could not be written until that had passed.
	sound := peak.Abs().Less(math.Inf(1))
	if temperature < 1e-30 || k == 1 { // a float32 may take any less for 0
		return kiln.Where(sound, x.ArgMax(-1), -1)
	}
	if u.IsZero() {
		u = g.Uniform(rows...)
	} else {
		g.Check(u.GreaterEqual(0).And(u.Less(1)), "a draw is not from 0 up to 1")
	}
	var order kiln.Tensor
	if k < classes || p < 1 {
		x, order = x.TopK(-1, min(k, classes))
	}
	weights := x.Sub(peak.Unsqueeze(-1)).Div(temperature).Exp()
	before := weights.CumSum(-1).Pad(-1, 1, -1, 0)
	if p < 1 {
		weights = kiln.Where(before.Less(weights.Sum(-1).Unsqueeze(-1).Mul(p)).Or(before.Equal(0)), weights, 0)
	}
	// The last class with any weight that starts at or before the draw: there is one however the sums are rounded.
	reached := weights.Greater(0).And(before.LessEqual(weights.Sum(-1).Mul(u).Unsqueeze(-1)))
	chosen := kiln.Where(reached, g.Arange(kiln.Int32, x.Dim(-1)), 0).Max(-1).Cast(kiln.Int64)
	if !order.IsZero() {
		chosen = tensor(node(order).Gather(x.Rank()-1, node(chosen.Unsqueeze(-1)))).Squeeze(-1)
	}
	return kiln.Where(sound, chosen, -1)
}
