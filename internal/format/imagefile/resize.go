package imagefile

import (
	"fmt"
	"image"
	"math"
)

// Resize is how a pretrained model wants an image scaled, before the middle of it is cut out. The pixels are those of
// Pillow up to version 12, on which such models were scored: rows are scaled and rounded first, and then columns.
// A shape that has one also has its JPEGs decoded as by Pillow.
type Resize struct {
	// Filter is "bilinear" or "bicubic".
	Filter string `json:"filter"`
	// Shorter is the new length of the shorter side, with the proportions kept. If it is 0, Height and Width apply.
	Shorter int `json:"shorter,omitempty"`
	Height  int `json:"height,omitempty"`
	Width   int `json:"width,omitempty"`
	// EvenMargin rounds a margin that ends in half a pixel to an even number, as torchvision does, and not down.
	EvenMargin bool `json:"even_margin,omitempty"`
}

// A filter weighs a pixel by its distance, up to a radius.
type filter struct {
	radius float64
	weight func(distance float64) float64
}

var filters = map[string]filter{
	"bilinear": {1, func(d float64) float64 { return max(1-d, 0) }},
	"bicubic": {2, func(d float64) float64 { // Catmull and Rom's
		if d < 1 {
			return (1.5*d-2.5)*d*d + 1
		} else if d < 2 {
			return ((-0.5*d+2.5)*d-4)*d + 2
		}
		return 0
	}},
}

func (r Resize) check(s Shape) error {
	height, width := r.Height, r.Width
	if r.Shorter != 0 {
		height, width = r.Shorter, r.Shorter
	}
	_, known := filters[r.Filter]
	switch {
	case !known:
		return fmt.Errorf("the interpolation %q is not supported, only bilinear and bicubic", r.Filter)
	case height < s.Height || width < s.Width || max(height, width) > 2*MaxSide:
		return fmt.Errorf("images cannot be scaled to %d x %d, and then cut to %d x %d",
			height, width, s.Height, s.Width)
	}
	return nil
}

// resize is [Shape.fit] for a shape that has a Resize. It computes only the part that is kept.
func (s Shape) resize(m image.Image, o orientation) (planes []uint8, transparent bool) {
	r, whole := s.Resize, o.swap(m.Bounds().Size())
	own, transparent := Shape{Channels: s.Channels, Height: whole.Y, Width: whole.X}.fit(m, o)
	scaled := image.Pt(r.Width, r.Height)
	if r.Shorter != 0 {
		scaled = whole.Mul(r.Shorter).Div(min(whole.X, whole.Y))
	}
	across, down := r.taps(whole.X, scaled.X, s.Width), r.taps(whole.Y, scaled.Y, s.Height)
	top, last := down[0].first, down[len(down)-1]
	height := last.first + len(last.weights) - top
	columns := make([]uint8, s.Width*height) // of the rows that are needed, scaled across
	planes = make([]uint8, 0, s.Size())
	for c := range s.Channels {
		for y := range height {
			row := own[(c*whole.Y+top+y)*whole.X:]
			for x, t := range across {
				columns[x*height+y] = t.apply(row[t.first:])
			}
		}
		for _, t := range down {
			for x := range s.Width {
				planes = append(planes, t.apply(columns[x*height+t.first-top:]))
			}
		}
	}
	return planes, transparent
}

// weightBits is the number of a weight's bits that are after the point.
const weightBits = 22

// taps are the weights of the neighbouring pixels that make one new pixel.
type taps struct {
	first   int
	weights []int32
}

func (t taps) apply(pixels []uint8) uint8 {
	sum := int32(1 << (weightBits - 1))
	for i, pixel := range pixels[:len(t.weights)] {
		sum += int32(pixel) * t.weights[i]
	}
	return uint8(min(max(sum>>weightBits, 0), 255))
}

// taps returns those of the middle pixels that are kept, of a line that is scaled from one length to another.
func (r Resize) taps(from, to, kept int) []taps {
	margin := (to - kept) / 2
	if r.EvenMargin {
		margin = int(math.RoundToEven(float64(to-kept) / 2))
	}
	f, step := filters[r.Filter], float64(from)/float64(to)
	stretch := max(step, 1) // a wider filter, against aliasing
	all := make([]taps, kept)
	for i := range all {
		centre := (float64(margin+i) + 0.5) * step
		first, end := max(int(centre-f.radius*stretch+0.5), 0), min(int(centre+f.radius*stretch+0.5), from)
		weight := func(at int) float64 { return f.weight(math.Abs(float64(at)+0.5-centre) / stretch) }
		total := 0.0
		for at := first; at < end; at++ {
			total += weight(at)
		}
		all[i] = taps{first, make([]int32, end-first)}
		for at := first; at < end; at++ {
			all[i].weights[at-first] = int32(math.Round(weight(at) / total * (1 << weightBits)))
		}
	}
	return all
}
