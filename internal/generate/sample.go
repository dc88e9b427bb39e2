package generate

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// The columns of a row of the draw's input, after the lane. In all but the first, 0 turns a stage off.
const (
	uniformColumn = laneColumn + 1 + iota
	temperatureColumn
	topKColumn
	topPColumn
	penaltyColumn
	samplingColumns
)

// stages are the parts of a draw that some row of a batch needs. None changes a row that does not need it.
type stages struct{ penalty, random, topK, topP bool }

// coldest is the temperature below which the likeliest token is taken.
const coldest = 1e-6

func (s Sampling) write(row []float32, need *stages) {
	if s.Penalty != 1 {
		row[penaltyColumn], need.penalty = float32(s.Penalty), true
	}
	if s.Temperature < coldest || s.TopK == 1 {
		return
	}
	row[temperatureColumn], need.random = float32(min(s.Temperature, math.MaxFloat32)), true
	if s.TopK > 0 {
		row[topKColumn], need.topK = float32(s.TopK), true
	}
	if s.TopP < 1 {
		row[topPColumn], need.topP = float32(max(s.TopP, 1e-30)), true
	}
}

// choose returns a token for each row of scores [N, V], or -1 if they are not finite. The stages are in transformers'
// order.
func (need stages) choose(scores, seen, settings kiln.Tensor) kiln.Tensor {
	column := func(i int) kiln.Tensor { return settings.Slice(1, i, i+1) }
	if need.penalty {
		penalty := column(penaltyColumn)
		lowered := kiln.Where(scores.Less(0), scores.Mul(penalty), scores.Div(penalty))
		scores = kiln.Where(seen.And(penalty.Greater(0)), lowered, scores)
	}
	likeliest := nn.Sample(scores, nn.Temperature(0))
	if !need.random {
		return likeliest
	}
	temperature, never := column(temperatureColumn), math.Inf(-1)
	x := scores.Sub(scores.Max(1).Unsqueeze(1))
	if need.topK {
		k := column(topKColumn)
		x = kiln.Where(k.Greater(0).And(x.Less(cutoff(x, 1.0, k))), never, x)
	}
	divisor := temperature.Maximum(coldest)
	if need.topP {
		p, weights := column(topPColumn), x.Div(divisor).Exp()
		x = kiln.Where(p.Greater(0).And(x.Less(cutoff(x, weights, weights.Sum(1).Unsqueeze(1).Mul(p)))), never, x)
	}
	drawn := nn.Sample(x.Div(divisor), nn.Draws(settings.At(1, uniformColumn)))
	return kiln.Where(temperature.Squeeze(1).Greater(0), drawn, likeliest)
}

// cutoff returns, for each row of x [N, V], whose greatest is 0, the highest level [N, 1] such that the weights of the
// elements at or above it add up to the goal. It takes the place of a sort, with a goal for each row: each pass over
// the row tries several levels, and so finds a few more bits of the answer.
func cutoff(x kiln.Tensor, weights kiln.Operand, goal kiln.Tensor) kiln.Tensor {
	const levels, passes, depth = 8, 8, 128.0 // so every level is exact in float32; a deeper score is not drawn
	g := x.Graph()
	if w, ok := weights.(kiln.Tensor); ok {
		weights = w.Unsqueeze(1)
	}
	tooHigh, step := g.Full(kiln.Float32, 0, x.Dim(0), 1), depth
	for range passes {
		step /= levels
		tried := tooHigh.Sub(g.Arange(kiln.Float32, levels).Add(1).Mul(step))
		reached := kiln.Where(x.Unsqueeze(1).GreaterEqual(tried.Unsqueeze(2)), weights, 0.0).Sum(2)
		short := reached.Less(goal).Cast(kiln.Float32).Sum(1).Minimum(levels - 1)
		tooHigh = tooHigh.Sub(short.Unsqueeze(1).Mul(step))
	}
	return tooHigh.Sub(step)
}
