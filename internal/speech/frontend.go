package speech

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/features"
)

// frontEnd makes a Conformer's features, and in training mode augments them.
type frontEnd struct {
	*features.Extractor
	filters  *kiln.Array // [speeds, frequencies, bins], of which the middle one is not warped
	timeMask int         // the most frames that one mask hides
}

const (
	speeds       = 9   // warps of the frequencies
	speedRange   = 0.1 // either way from 1
	dynamicRange = 16  // nats under an utterance's peak, which is 70 dB
	spread       = 4   // about the deviation of what is left
)

func newFrontEnd(rate, bins, timeMask int) (*frontEnd, error) {
	k := features.Fbank()
	k.Rate, k.Bins, k.Dither = float64(rate), bins, 0
	e, err := k.Extractor()
	if err != nil {
		return nil, err
	}
	var all []float32
	for i := range speeds {
		filters, err := e.Filters(1 + speedRange*float64(i-speeds/2)/(speeds/2))
		if err != nil {
			return nil, err
		}
		values, _ := kiln.Data[float32](filters) // which is on the host
		all = append(all, values...)
	}
	return &frontEnd{e, kiln.NewArray(all, speeds, len(all)/speeds/bins, bins), timeMask}, nil
}

// forward maps samples [N, S] to features [N, S/Shift, bins], with zeros after the frames that each row has. They do
// not depend on a recording's volume.
func (f *frontEnd) forward(samples, lengths kiln.Tensor) (x, frames kiln.Tensor) {
	g := samples.Graph()
	filters := g.Const(f.filters).At(0, speeds/2)
	if g.Training() {
		filters = g.Const(f.filters).Take(0, g.Uniform(samples.Dim(0)).Mul(speeds).Cast(kiln.Int32).Minimum(speeds-1))
	}
	x = f.Apply(samples.Mul(features.FullScale).Pad(1, 0, f.Length-f.Shift, 0), filters)
	frames = lengths.Add(f.Shift - 1).Div(f.Shift)
	if g.Training() {
		x, frames = changeTempo(x, frames)
	}
	kept := within(frames, x.Dim(1)).Unsqueeze(2)
	perRow := func(t kiln.Tensor) kiln.Tensor { return t.Unsqueeze(1).Unsqueeze(1) }
	x = x.Maximum(perRow(kiln.Where(kept, x, 0).Max(1, 2).Sub(dynamicRange)))
	mean := kiln.Where(kept, x, 0).Sum(1, 2).Div(frames.Maximum(1).Mul(x.Dim(2)).Cast(kiln.Float32))
	if g.Training() { // SpecAugment, of Park and others (2019)
		const framesPerMask = 50
		rows, times, bins := x.Dim(0), x.Dim(1), x.Dim(2)
		kept = kept.And(unmasked(g, rows, times, ceilDiv(times, framesPerMask), f.timeMask).Unsqueeze(2))
		kept = kept.And(unmasked(g, rows, bins, 2, bins/5).Unsqueeze(1))
	}
	return kiln.Where(kept, x.Sub(perRow(mean)).Div(spread), 0), frames
}

// changeTempo drops or repeats frames evenly. It slows a row down no further than its padding allows.
func changeTempo(x, frames kiln.Tensor) (_, newFrames kiln.Tensor) {
	g, rows, times := x.Graph(), x.Dim(0), x.Dim(1)
	length := frames.Cast(kiln.Float32)
	speed := g.Uniform(rows).Mul(2 * speedRange).Add(1 - speedRange).Maximum(length.Div(times))
	from := g.Arange(kiln.Float32, times).Mul(speed.Unsqueeze(1)).Round().Cast(kiln.Int32).Minimum(times - 1)
	from = from.Add(g.Arange(kiln.Int32, rows).Mul(times).Unsqueeze(1))
	return x.Flatten(0, 1).Take(0, from), length.Div(speed).Ceil().Cast(kiln.Int32).Minimum(times)
}

// unmasked draws some spans for each row, of up to a width, and returns the positions [rows, size] outside them all.
func unmasked(g *kiln.Graph, rows, size, spans, widest int) kiln.Tensor {
	width := g.Uniform(rows, 1, spans).Mul(widest)
	start := g.Uniform(rows, 1, spans).Mul(width.Neg().Add(size))
	position := g.Arange(kiln.Float32, size).Add(0.5).Unsqueeze(1)
	return position.Less(start).Or(position.GreaterEqual(start.Add(width))).Min(2)
}
