package simd

// A phase is the pixels of x whose positions leave the same remainders when divided by the strides. The same taps
// reach all of them, so their gradient is a convolution of dy with those taps, reversed, at a stride of one.
type phase struct {
	window     // over dy
	origin     [3]int
	kernelTaps []int // The number in the kernel of each of the window's taps.
}

func (s *convShape) phase(origin [3]int) *phase {
	ph := &phase{window: window{in: s.out, stride: [3]int{1, 1, 1}}, origin: origin}
	var lastTap, tapStep [3]int
	for i, stride := range s.stride {
		ph.out[i] = ceilDiv(max(s.in[i]-origin[i], 0), stride)
		ph.dilation[i] = 1
		for t := range s.taps[i] {
			reach := origin[i] + s.pad[i] - t*s.dilation[i]
			if reach%stride != 0 {
				continue
			}
			if ph.taps[i] > 0 {
				tapStep[i] = t - lastTap[i]
				ph.dilation[i] = tapStep[i] * s.dilation[i] / stride
			}
			ph.taps[i]++
			lastTap[i], ph.pad[i] = t, -reach/stride
		}
	}
	ph.kernelTaps = make([]int, volume(ph.taps))
	for i := range ph.kernelTaps {
		for axis, t := range unravel(i, ph.taps) {
			ph.kernelTaps[i] = ph.kernelTaps[i]*s.taps[axis] + lastTap[axis] - t*tapStep[axis]
		}
	}
	return ph
}

// pixel returns the number in x of a segment's first pixel.
func (ph *phase) pixel(s *convShape, seg *segment) int {
	pixel := seg.image
	for axis, o := range [3]int{seg.d, seg.h, seg.w} {
		pixel = pixel*s.in[axis] + ph.origin[axis] + o*s.stride[axis]
	}
	return pixel
}

// backwardPhase computes one phase of dx.
func (p *Pool) backwardPhase(s *convShape, ph *phase, dx, dy, w []float32) {
	pixels, depth := s.Batch*volume(ph.out), volume(ph.taps)*s.groupOut
	if pixels == 0 {
		return
	}
	b := p.reverseWeights(s, ph, w)
	result, finish := dx, (func(worker, row, rows, col, cols int))(nil)
	if volume(s.stride) > 1 {
		p.staging = grow(p.staging, pixels*s.InChannels)
		result = p.staging
		finish = func(worker, row, rows, col, cols int) {
			ph.scatter(&p.spaces[worker], s, dx, p.staging, row, rows, col, cols)
		}
	}
	a, patches := ph.operand(s.groupOut, s.OutChannels)
	p.GEMMBatch(s.Groups, func(group int, g *GEMM) {
		channel := group * s.groupIn
		*g = GEMM{
			M: pixels, N: s.groupIn, K: depth, Alpha: 1, A: a, aPatches: patches, B: b,
			C: result[channel:], LDC: s.InChannels, Finish: finish, firstCol: channel,
		}
		g.A.Data, g.B.Data = dy[group*s.groupOut:], b.Data[channel*depth:]
	})
}

// reverseWeights returns the phase's weights for the first group, as a matrix with a row for each tap and output
// channel and a column for each input channel. The other groups' follow it.
func (p *Pool) reverseWeights(s *convShape, ph *phase, w []float32) Matrix {
	taps := volume(ph.taps)
	depth := taps * s.groupOut
	p.weights = grow(p.weights, depth*s.InChannels)
	b := Matrix{p.weights, s.groupIn, 1}
	if s.groupIn <= 4 { // So few columns would leave most of a vector idle, unless the product takes dots.
		b = Matrix{p.weights, 1, depth}
	}
	p.For(s.Groups*taps, func(_, i int) {
		group, tap := i/taps, i%taps
		dst := b.from(tap*s.groupOut, 0)[group*s.groupIn*depth:]
		src := w[group*s.groupOut*s.patch+ph.kernelTaps[tap]*s.groupIn:]
		if b.RowStride == 1 {
			active.transpose(dst, depth, src, s.patch, s.groupOut, s.groupIn)
		} else {
			active.copyRows(dst, s.groupIn, src, s.patch, s.groupOut, s.groupIn)
		}
	})
	return b
}

// scatter copies a block of the phase's dense result to its pixels in dx.
func (ph *phase) scatter(w *workspace, s *convShape, dx, result []float32, row, rows, col, cols int) {
	w.segments = appendSegments(w.segments[:0], ph.out, row, rows)
	for _, seg := range w.segments {
		to, from := dx[ph.pixel(s, &seg)*s.InChannels+col:], result[row*s.InChannels+col:]
		active.copyRows(to, s.stride[2]*s.InChannels, from, s.InChannels, seg.count, cols)
		row += seg.count
	}
}
