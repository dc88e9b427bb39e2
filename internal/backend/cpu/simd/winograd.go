package simd

// winograd computes a convolution of 3 by 3 taps with Winograd's minimal filtering, F(2x2, 3x3): 16 multiplications
// for each square of 2 by 2 results, in place of 36. Inputs and weights are spread over 16 positions, each position is
// a matrix product, and the products are folded into results. Its rounding errors are about those of the plain sum.
type winograd struct {
	from, to images
	squares  [3]int // in an image of results
	count    int    // of squares, through the whole batch
}

// images describes a batch of channels-last images. The first square starts pad before an image does.
type images struct {
	data                    []float32
	height, width, channels int
	padTop, padLeft         int
}

const (
	positions = 16
	// channelBlock is how many channels of a result are computed at a time.
	channelBlock = 64
)

// suitsWinograd reports whether the method applies, and there are enough pixels to repay spreading the weights.
func (s *convShape) suitsWinograd() bool {
	ones := [3]int{1, 1, 1}
	squares := s.Batch * ceilDiv(s.out[1], 2) * ceilDiv(s.out[2], 2)
	return active.spreadInput != nil && s.taps == [3]int{1, 3, 3} && s.stride == ones && s.dilation == ones &&
		s.Groups == 1 && s.in[0] == 1 && s.out[0] == 1 && s.pad[0] == 0 &&
		s.InChannels%lineFloats == 0 && s.OutChannels%lineFloats == 0 &&
		squares >= 128 && 8*squares <= 3*s.pixels
}

func newWinograd(batch int, from, to images) *winograd {
	squares := [3]int{1, ceilDiv(to.height, 2), ceilDiv(to.width, 2)}
	return &winograd{from, to, squares, batch * volume(squares)}
}

// forward describes the convolution from x to y.
func (s *convShape) forward(x, y []float32) *winograd {
	return newWinograd(s.Batch, images{x, s.in[1], s.in[2], s.InChannels, s.pad[1], s.pad[2]},
		images{y, s.out[1], s.out[2], s.OutChannels, 0, 0})
}

// backward describes the convolution from dy to dx, whose taps are in reverse.
func (s *convShape) backward(dy, dx []float32) *winograd {
	return newWinograd(s.Batch, images{dy, s.out[1], s.out[2], s.OutChannels, 2 - s.pad[1], 2 - s.pad[2]},
		images{dx, s.in[1], s.in[2], s.InChannels, 0, 0})
}

// winogradFactor returns what a position's product must be multiplied by.
func winogradFactor(position int) float32 {
	factors := [4]float32{1, 0.5, 0.5, 1}
	return factors[position/4] * factors[position%4]
}

// reversedPosition returns where a position's weight would be if the taps were in reverse.
func reversedPosition(position int) int {
	swapped := [4]int{3, 1, 2, 0}
	return 4*swapped[position/4] + swapped[position%4]
}

// A spread holds a row of channels for each of some squares, at each position.
type spread struct {
	data         []float32
	row, between int // distances between rows, and between positions
}

// resize makes room for the given rows and channels. The spare lines keep them from falling into the same cache sets.
func (s *spread) resize(rows, channels int) *spread {
	s.row = paddedRow(channels)
	s.between = paddedRow(rows * s.row)
	s.data = grow(s.data, positions*s.between)
	return s
}

// pixel returns the number of a pixel in the batch.
func (im *images) pixel(image, h, w int) int { return (image*im.height+h)*im.width + w }

// spread transforms some channels of the squares in the workspace's segments. They have the given side, and are 2
// apart.
func (im *images) spread(w *workspace, dst *spread, kernel transform, side, channel, channels int) {
	done := 0
	for _, s := range w.segments {
		top, left, width := 2*s.h-im.padTop, 2*s.w-im.padLeft, 2*s.count+side-2
		src, row, col := im.data, im.width*im.channels, im.channels
		if top >= 0 && top+side <= im.height && left >= 0 && left+width <= im.width {
			src = src[im.pixel(s.image, top, left)*col+channel:]
		} else {
			w.edge = grow(w.edge, side*width*channels)
			src, row, col = w.edge, width*channels, channels
			for i := range side {
				im.padded(src[i*row:][:row], s.image, top+i, left, channel, channels)
			}
		}
		kernel(dst.data[done*dst.row:], 4*dst.between, dst.between, dst.row, src, row, col, 2*col, s.count, channels)
		done += s.count
	}
}

// padded fills dst with some channels of a row's pixels from left on, and with zeros for those outside the image.
func (im *images) padded(dst []float32, image, h, left, channel, channels int) {
	from, to := max(left, 0), min(left+len(dst)/channels, im.width)
	if h < 0 || h >= im.height || from >= to {
		clear(dst)
		return
	}
	clear(dst[:(from-left)*channels])
	active.copyRows(dst[(from-left)*channels:], channels,
		im.data[im.pixel(image, h, from)*im.channels+channel:], im.channels, to-from, channels)
	clear(dst[(to-left)*channels:])
}

// inside returns how many of a segment's rows and columns of results are in the image.
func (im *images) inside(s segment) (rows, cols int) {
	return min(2, im.height-2*s.h), min(2*s.count, im.width-2*s.w)
}

// fold turns products into some channels of the results in the workspace's segments.
func (im *images) fold(w *workspace, src *spread, channel, channels int) {
	done, row := 0, im.width*im.channels
	for _, s := range w.segments {
		dst, from := im.data[im.pixel(s.image, 2*s.h, 2*s.w)*im.channels+channel:], src.data[done*src.row:]
		if rows, cols := im.inside(s); rows == 2 && cols == 2*s.count {
			active.foldOutput(dst, row, im.channels, 2*im.channels,
				from, 4*src.between, src.between, src.row, s.count, channels)
		} else {
			line := 2 * s.count * channels
			w.edge = grow(w.edge, 2*line)
			active.foldOutput(w.edge, line, channels, 2*channels,
				from, 4*src.between, src.between, src.row, s.count, channels)
			for i := range rows {
				active.copyRows(dst[i*row:], im.channels, w.edge[i*line:], channels, cols, channels)
			}
		}
		done += s.count
	}
}

// winogradForward is ConvForward.
func (p *Pool) winogradForward(s *convShape, y, x, w []float32) {
	tap := s.InChannels * s.OutChannels
	p.staging = grow(p.staging, 9*tap)
	p.For(9, func(_, i int) {
		Transpose(p.staging[i*tap:], s.OutChannels, w[i*s.InChannels:], s.patch, s.OutChannels, s.InChannels)
	})
	p.convolve(s.forward(x, y), p.staging, tap, s.OutChannels, false, s.Finish)
}

// winogradBackwardData is ConvBackwardData.
func (p *Pool) winogradBackwardData(s *convShape, dx, dy, w []float32) {
	p.convolve(s.backward(dy, dx), w, s.InChannels, s.patch, true, nil)
}

// convolve fills g's results. Each tap of the weights is a matrix with a contiguous row for each input channel; the
// distances between taps and between rows are given.
func (p *Pool) convolve(g *winograd, weights []float32, tap, row int, reversed bool,
	finish func(worker, row, rows, col, cols int),
) {
	depth, cols, width := g.from.channels, g.to.channels, active.panelCols
	between, panels := depth*width+lineFloats, ceilDiv(cols, width)
	p.weights = grow(p.weights, panels*positions*between)
	p.For(panels, func(_, i int) {
		active.spreadWeights(p.weights[i*positions*between:], 4*between, between, width,
			weights[i*width:], 3*tap, tap, row, depth, min(width, cols-i*width))
	})

	// A band's inputs and products should stay in the cache, but it must be tall enough to repay fetching the weights.
	band := min(max(cacheFloats/2/positions/(depth+channelBlock), bandRows), 2*bandRows)
	bands := divide(g.count, roundUp(ceilDiv(g.count, band), p.Threads()), stripRows)
	p.For(bands.count, func(worker, i int) {
		w := &p.spaces[worker]
		first, count := bands.part(i)
		w.segments = appendSegments(w.segments[:0], g.squares, first, count)
		in, out := w.spreads[0].resize(count, depth), w.spreads[1].resize(count, min(cols, channelBlock))
		g.from.spread(w, in, active.spreadInput, 4, 0, depth)
		t := &w.tile
		*t = tile{
			rows: count, depth: depth, aRow: in.row, aStrip: stripRows * in.row, aDepth: 1,
			bPanel: positions * between, bDepth: width, ldc: out.row,
		}
		for col := 0; col < cols; col += channelBlock {
			t.cols = min(channelBlock, cols-col)
			for position := range positions {
				weight := position
				if reversed {
					weight = reversedPosition(position)
				}
				t.a, t.c = in.data[position*in.between:], out.data[position*out.between:]
				t.b = p.weights[(col/width*positions+weight)*between:]
				t.alpha = winogradFactor(position)
				active.multiply(t)
			}
			g.to.fold(w, out, col, t.cols)
		}
		for i := 0; finish != nil && i < len(w.segments); i++ {
			s := w.segments[i]
			rows, pixels := g.to.inside(s)
			for h := range rows {
				finish(worker, g.to.pixel(s.image, 2*s.h+h, 2*s.w), pixels, 0, cols)
			}
		}
	})
}

// winogradBackwardWeights is ConvBackwardWeights. The squares are cut into slices, in a way that follows from the
// shapes alone, and the slices' sums are added in order.
func (p *Pool) winogradBackwardWeights(s *convShape, dw, x, dy []float32) {
	const band, leastSlice, mostSlices = 64, 384, 64
	g, rows, cols := s.forward(x, dy), s.OutChannels, s.InChannels
	between := paddedRow(rows * cols)
	slices := divide(g.count, max(min(g.count/leastSlice, mostShared/(positions*between), mostSlices), 1), band)
	p.staging = grow(p.staging, slices.count*positions*between)
	down, across := ceilDiv(rows, channelBlock), ceilDiv(cols, channelBlock)
	p.For(slices.count*down*across, func(worker, i int) {
		w, slice, row, col := &p.spaces[worker], i/(down*across), i/across%down*channelBlock, i%across*channelBlock
		t := &w.tile
		*t = tile{
			rows: min(channelBlock, rows-row), cols: min(channelBlock, cols-col),
			aRow: 1, aStrip: stripRows, bPanel: active.panelCols, ldc: cols,
		}
		in, out := w.spreads[0].resize(band, t.cols), w.spreads[1].resize(band, t.rows)
		t.aDepth, t.bDepth = out.row, in.row
		for first, left := slices.part(slice); left > 0; first, left = first+band, left-band {
			t.depth = min(band, left)
			w.segments = appendSegments(w.segments[:0], g.squares, first, t.depth)
			g.from.spread(w, in, active.spreadInput, 4, col, t.cols)
			g.to.spread(w, out, active.spreadOutput, 2, row, t.rows)
			for position := range positions {
				t.a, t.b = out.data[position*out.between:], in.data[position*in.between:]
				t.c, t.alpha = p.staging[(slice*positions+position)*between+row*cols+col:], winogradFactor(position)
				active.multiply(t)
			}
			t.beta = 1
		}
	})
	p.For(rows/lineFloats, func(_, i int) {
		sums := p.staging[i*lineFloats*cols:]
		for slice := 1; slice < slices.count; slice++ {
			for position := range positions {
				sum := sums[position*between:][:lineFloats*cols]
				Add(sum, sum, sums[(slice*positions+position)*between:])
			}
		}
		active.foldWeights(dw[i*lineFloats*s.patch:], 3*cols, cols, s.patch,
			sums, 4*between, between, cols, lineFloats, cols)
	})
}
