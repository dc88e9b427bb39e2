package simd

// A window slides over a batch of channels-last images. Along each axis, tap t of output o reads input
// o*stride + t*dilation - pad, and reads zero outside the image. pad may be negative.
type window struct {
	in, out, taps, stride, dilation, pad [3]int
}

func volume(v [3]int) int { return v[0] * v[1] * v[2] }

// A segment is a run of pixels in one row of an image.
type segment struct {
	image, d, h int
	w, count    int
}

// appendSegments cuts count pixels, numbered through a batch of images of the given size, into rows.
func appendSegments(to []segment, size [3]int, pixel, count int) []segment {
	row := pixel / size[2]
	s := segment{image: row / size[1] / size[0], d: row / size[1] % size[0], h: row % size[1], w: pixel % size[2]}
	for ; count > 0; count -= s.count {
		s.count = min(count, size[2]-s.w)
		to = append(to, s)
		s.w, s.h = 0, s.h+1
		if s.h == size[1] {
			s.h, s.d = 0, s.d+1
			if s.d == size[0] {
				s.d, s.image = 0, s.image+1
			}
		}
	}
	return to
}

// inputRow returns the number of the row that taps (td, th) of a segment read, if that is inside the image.
func (win *window) inputRow(s *segment, td, th int) (row int, inside bool) {
	d := s.d*win.stride[0] + td*win.dilation[0] - win.pad[0]
	h := s.h*win.stride[1] + th*win.dilation[1] - win.pad[1]
	return (s.image*win.in[0]+d)*win.in[1] + h, uint(d) < uint(win.in[0]) && uint(h) < uint(win.in[1])
}

// fitting returns the range of i >= 0 for which length values from start+i*step on lie between 0 and limit.
func fitting(start, step, length, limit int) (lo, hi int) {
	lo = ceilDiv(max(-start, 0), step)
	return lo, max(lo, max(limit-length-start+step, 0)/step)
}

// patches is a matrix that is never stored whole. It has a row for each output pixel, which holds what the window's
// taps read there: channels values each, from pixels that have pixelStride.
type patches struct {
	window
	channels, pixelStride int
}

var zeros [1024]float32

// gather copies the given rows and columns of the matrix into dst.
func (p *patches) gather(w *workspace, dst []float32, ld int, images []float32, row, rows, col, cols int) {
	w.segments = appendSegments(w.segments[:0], p.out, row, rows)
	// A run is the columns that are adjacent in the image: one tap's, or those of a whole row of taps.
	run := p.channels
	if p.dilation[2] == 1 && p.channels == p.pixelStride {
		run *= p.taps[2]
	}
	step, rowLength := p.stride[2]*p.pixelStride, p.in[2]*p.pixelStride
	for done := 0; done < cols; {
		at := col + done
		length := min(run-at%run, cols-done, len(zeros))
		tap := at / p.channels
		td, th, tw := tap/p.taps[2]/p.taps[1], tap/p.taps[2]%p.taps[1], tap%p.taps[2]
		start := (tw*p.dilation[2]-p.pad[2])*p.pixelStride + at%p.channels
		lo, hi := fitting(start, step, length, rowLength)
		to := done
		for i := range w.segments {
			s := &w.segments[i]
			if source, inside := p.inputRow(s, td, th); inside {
				line, end := images[source*rowLength:], s.w+s.count
				lo, hi := min(max(lo, s.w), end), min(max(hi, s.w), end)
				for o := s.w; o < lo; o++ {
					copyClipped(dst[to+(o-s.w)*ld:][:length], line, start+o*step, rowLength)
				}
				if lo < hi {
					active.copyRows(dst[to+(lo-s.w)*ld:], ld, line[start+lo*step:], step, hi-lo, length)
				}
				for o := hi; o < end; o++ {
					copyClipped(dst[to+(o-s.w)*ld:][:length], line, start+o*step, rowLength)
				}
			} else {
				active.copyRows(dst[to:], ld, zeros[:], 0, s.count, length)
			}
			to += s.count * ld
		}
		done += length
	}
}

// copyClipped fills dst from line[start:], with zeros for whatever lies before 0 or from limit on.
func copyClipped(dst, line []float32, start, limit int) {
	from, to := max(start, 0), min(start+len(dst), limit)
	if from >= to {
		clear(dst)
		return
	}
	clear(dst[:from-start])
	copy(dst[from-start:], line[from:to])
	clear(dst[to-start:])
}
