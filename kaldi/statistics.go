package kaldi

import (
	"context"
	"fmt"
	"math"

	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// Limits that keep a mistyped number from exhausting memory.
const (
	maxClasses = 1 << 24
	maxSplice  = 1 << 10
)

// ClassCounts returns the weighted number of frames of each class, up to the greatest that occurs. A decoder's priors
// are made from them.
func (c *Corpus) ClassCounts(ctx context.Context) (counts []float64, err error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	err = c.eachFrame(ctx, maxClasses, func(u *batch.Utterance, frame int, weight float64) {
		for _, p := range u.Targets.Frame(frame) {
			counts = append(counts, make([]float64, max(int(p.ID)+1-len(counts), 0))...)
			counts[p.ID] += weight * float64(p.Weight)
		}
	})
	return counts, err
}

// Normalizer returns the usual feature transform for the corpus. It joins each frame with splice more on either side,
// and gives each value mean 0 and variance 1, as measured on up to 10,000 utterances from all through the corpus.
func (c *Corpus) Normalizer(ctx context.Context, splice int) (*Network, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	if splice < 0 || splice > maxSplice {
		return nil, fmt.Errorf("a splice of %d frames is not from 0 to %d", splice, maxSplice)
	}
	var offsets []int32
	for offset := -splice; offset <= splice; offset++ {
		offsets = append(offsets, int32(offset))
	}
	means, variances, err := c.moments(ctx, offsets)
	if err != nil {
		return nil, err
	}
	width := len(means)
	shift, scale := make([]float32, width), make([]float32, width)
	for i, mean := range means {
		const floor = 1e-10 // cmvn-to-nnet's, for a value that never changes
		shift[i], scale[i] = float32(-mean), float32(1/math.Sqrt(max(variances[i], floor)))
	}
	return newNetwork("the normalising transform", &nnet.Network{Components: []*nnet.Component{
		{Type: nnet.Splice, In: c.dim, Out: width, Offsets: offsets},
		{
			Type: nnet.AddShift, In: width, Out: width, Params: []nnet.Param{
				{Name: "shift_data", Shape: []int{width}, Data: shift},
			},
		},
		{
			Type: nnet.Rescale, In: width, Out: width, Params: []nnet.Param{
				{Name: "scale_data", Shape: []int{width}, Data: scale},
			},
		},
	}}), nil
}

// moments measures each value of the spliced frames.
func (c *Corpus) moments(ctx context.Context, offsets []int32) (means, variances []float64, err error) {
	sample := make([]int, min(c.Len(), 10_000))
	for i := range sample {
		sample[i] = int(int64(i) * int64(c.Len()) / int64(len(sample)))
	}
	means, variances = make([]float64, len(offsets)*c.dim), make([]float64, len(offsets)*c.dim)
	frames := 0.0
	for u, err := range c.utterances(ctx, sample, math.MaxInt) {
		if err != nil {
			return nil, nil, err
		}
		frames += float64(u.Len())
		for frame := range u.Len() {
			for j, offset := range offsets {
				for k, x := range u.Features.Row(min(max(frame+int(offset), 0), u.Len()-1)) {
					means[j*c.dim+k] += float64(x)
					variances[j*c.dim+k] += float64(x) * float64(x)
				}
			}
		}
	}
	for i := range means {
		means[i] /= frames
		variances[i] = variances[i]/frames - means[i]*means[i]
	}
	return means, variances, nil
}
