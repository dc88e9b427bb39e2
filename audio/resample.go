package audio

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Resample returns samples at another rate, in a new slice. The first of both are at the same instant, there is
// silence before and after, and the length is rounded up. Frequencies up to 90% of half the lower rate are kept, and
// those above half of it are removed, both to within 1e-4 of their amplitude.
//
// Only the ratio matters, so Resample(x, 17600, 16000) also plays x at 1.1 times its speed.
func Resample(samples []float32, from, to int) ([]float32, error) {
	if err := cmp.Or(checkRate(from), checkRate(to)); err != nil {
		return nil, err
	}
	n := scaleUp(int64(len(samples)), int64(to), int64(from))
	if n > maxWhole {
		return nil, fmt.Errorf("resampling would give %d samples, and the limit is %d", n, maxWhole)
	}
	if from == to {
		return slices.Clone(samples), nil
	}
	r := newResampler(func() ([]float32, error) {
		if len(samples) == 0 {
			return nil, io.EOF
		}
		block := samples[:min(len(samples), batchSamples)]
		samples = samples[len(block):]
		return block, nil
	}, from, to, 0, n)
	result := make([]float32, 0, n)
	for block, err := r.read(); err == nil; block, err = r.read() {
		result = append(result, block...)
	}
	return result, nil
}

// batchSamples is about how many samples are resampled at a time, at the higher of the rates.
const batchSamples = 4096

// A resampler changes the rate of a stream. Each output depends on its own number and the inputs around it, and not on
// where the stream was started or how it is cut into blocks.
type resampler struct {
	*filter
	input func() ([]float32, error)
	err   error // What input ended with.

	in        []float32
	inStart   int64 // The number of in[0], which is negative in the silence before the stream.
	pos, stop int64 // The numbers of the next output, and of the one after the last.
	out       []float32
}

// newResampler returns a resampler for the outputs from pos up to stop. Its input must start at firstInput.
func newResampler(input func() ([]float32, error), from, to int, pos, stop int64) *resampler {
	r := &resampler{filter: cachedFilter(from, to), input: input, pos: pos, stop: stop}
	r.inStart, _ = r.locate(pos)
	r.in = make([]float32, max(0, -r.inStart), r.taps+2*batchSamples)
	batch := max(1, batchSamples*r.up/max(r.up, r.down))
	if r.exact { // Each phase then has whole groups of four.
		batch = max(1, batch/(4*r.up)) * 4 * r.up
	}
	r.out = make([]float32, batch)
	return r
}

func (r *resampler) firstInput() int64 { return max(0, r.inStart) }

// read returns the next outputs, which are valid until the next call.
func (r *resampler) read() ([]float32, error) {
	end := min(r.pos+int64(len(r.out)), r.stop)
	for r.err == nil && r.computable() < end {
		r.pull()
	}
	end = min(end, r.computable())
	if end <= r.pos {
		return nil, cmp.Or(r.err, io.EOF)
	}
	out := r.out[:end-r.pos]
	first, phase := r.locate(r.pos)
	r.apply(out, r.in[first-r.inStart:], phase)
	r.pos = end
	return out, nil
}

// computable returns the number of the first output that lacks some of its inputs.
func (r *resampler) computable() int64 {
	return scaleUp(max(0, r.inStart+int64(len(r.in)-r.taps/2)), r.up, r.down)
}

// pull replaces the inputs that no output needs any more with new ones.
func (r *resampler) pull() {
	first, _ := r.locate(r.pos)
	if first > r.inStart {
		r.in, r.inStart = r.in[:copy(r.in, r.in[first-r.inStart:])], first
	}
	var block []float32
	block, r.err = r.input()
	if errors.Is(r.err, io.EOF) {
		block = make([]float32, r.taps/2)
	}
	r.in = append(r.in, block...)
}

// scaleUp returns n*up/down, rounded up, without forming the product.
func scaleUp(n, up, down int64) int64 { return n/down*up + (n%down*up+down-1)/down }
