package simd

// A depthwise convolution has no product of matrices in it. Its vectors run along the channels, and it takes one tap
// at a time over a run of pixels short enough to stay in the first-level cache.

// runPixels is the length of such a run.
func runPixels(channels int) int { return max(2048/channels, 4) }

// tapWeights returns w as a row of channels for each tap.
func (p *Pool) tapWeights(s *convShape, w []float32) []float32 {
	p.weights = grow(p.weights, s.patch*s.Groups)
	Transpose(p.weights, s.Groups, w, s.patch, s.Groups, s.patch)
	return p.weights
}

// eachTap calls f for each tap and the pixels of seg for which that falls inside the image. f is given the first of
// them, counted from the segment's start, how many they are, and the input pixel that the first one reads.
func (win *window) eachTap(seg *segment, f func(tap, first, count, input int)) {
	for tw := range win.taps[2] {
		start := seg.w*win.stride[2] + tw*win.dilation[2] - win.pad[2]
		lo, hi := fitting(start, win.stride[2], 1, win.in[2])
		hi = min(hi, seg.count)
		if lo >= hi {
			continue
		}
		for td := range win.taps[0] {
			for th := range win.taps[1] {
				if row, inside := win.inputRow(seg, td, th); inside {
					f((td*win.taps[1]+th)*win.taps[2]+tw, lo, hi-lo, row*win.in[2]+start+lo*win.stride[2])
				}
			}
		}
	}
}

// eachRun cuts count output pixels, from the given one on, into runs within a row, and calls f with each.
func (win *window) eachRun(w *workspace, channels, pixel, count int, f func(seg segment, pixel int)) {
	w.segments = appendSegments(w.segments[:0], win.out, pixel, count)
	longest := runPixels(channels)
	for _, seg := range w.segments {
		for end := seg.w + seg.count; seg.w < end; seg.w += seg.count {
			seg.count = min(longest, end-seg.w)
			f(seg, pixel)
			pixel += seg.count
		}
	}
}

func (p *Pool) depthwiseForward(s *convShape, y, x, w []float32) {
	weights, channels := p.tapWeights(s, w), s.Groups
	tasks := divide(s.pixels, ceilDiv(s.pixels, 8*runPixels(channels)), 1)
	p.For(tasks.count, func(worker, i int) {
		start, count := tasks.part(i)
		s.eachRun(&p.spaces[worker], channels, start, count, func(seg segment, pixel int) {
			out := y[pixel*channels:][:seg.count*channels]
			clear(out)
			s.eachTap(&seg, func(tap, first, count, input int) {
				in, weight := x[input*channels:], weights[tap*channels:]
				active.mulAddRows(out[first*channels:], channels, in, s.stride[2]*channels, weight, 0, count, channels)
			})
		})
		if s.Finish != nil {
			s.Finish(worker, start, count, 0, channels)
		}
	})
}

func (p *Pool) depthwiseBackwardData(s *convShape, dx, dy, w []float32) {
	weights, channels := p.tapWeights(s, w), s.Groups
	for i := range volume(s.stride) {
		ph := s.phase(unravel(i, s.stride))
		pixels, step := s.Batch*volume(ph.out), s.stride[2]*channels
		if pixels == 0 {
			continue
		}
		tasks := divide(pixels, ceilDiv(pixels, 8*runPixels(channels)), 1)
		p.For(tasks.count, func(worker, i int) {
			start, count := tasks.part(i)
			ph.eachRun(&p.spaces[worker], channels, start, count, func(seg segment, _ int) {
				out := dx[ph.pixel(s, &seg)*channels:]
				for o := range seg.count {
					clear(out[o*step:][:channels])
				}
				ph.eachTap(&seg, func(tap, first, count, input int) {
					weight := weights[ph.kernelTaps[tap]*channels:]
					active.mulAddRows(out[first*step:], step, dy[input*channels:], channels, weight, 0, count, channels)
				})
			})
		})
	}
}

// depthwiseBackwardWeights sums over slices of the pixels, which do not depend on the number of threads, and then over
// the slices.
func (p *Pool) depthwiseBackwardWeights(s *convShape, dw, x, dy []float32) {
	const mostSlices = 64
	channels, size := s.Groups, s.patch*s.Groups
	slices := divide(s.pixels, min(ceilDiv(s.pixels, 256), mostSlices), 1)
	p.staging = grow(p.staging, slices.count*size)
	p.For(slices.count, func(worker, i int) {
		sums := p.staging[i*size:][:size]
		clear(sums)
		start, count := slices.part(i)
		s.eachRun(&p.spaces[worker], channels, start, count, func(seg segment, pixel int) {
			s.eachTap(&seg, func(tap, first, count, input int) {
				in, grad := x[input*channels:], dy[(pixel+first)*channels:]
				active.mulAddRows(sums[tap*channels:], 0, in, s.stride[2]*channels, grad, channels, count, channels)
			})
		})
	})
	total := p.staging[:size]
	for i := 1; i < slices.count; i++ {
		Add(total, total, p.staging[i*size:])
	}
	Transpose(dw, s.patch, total, channels, s.patch, channels)
}
