package imagefile

import (
	"fmt"
	"image"
	"image/color"

	"golang.org/x/image/draw"
)

// MaxSide is the greatest height and width of a [Shape].
const MaxSide = 1 << 13

// Shape is the size of an image that is held as one plane of bytes for each channel.
type Shape struct {
	Channels, Height, Width int
	// Resize, unless it is zero, is how images are fitted to that size.
	Resize Resize
}

// Size returns the number of bytes.
func (s Shape) Size() int { return s.Channels * s.Height * s.Width }

// Check reports a shape that [Shape.Fit] cannot give.
func (s Shape) Check() error {
	switch {
	case s.Channels != 1 && s.Channels != 3:
		return fmt.Errorf("an image has 1 channel or 3, not %d", s.Channels)
	case min(s.Height, s.Width) < 1 || max(s.Height, s.Width) > MaxSide:
		return fmt.Errorf("an image's height and width are from 1 to %d, not %d and %d", MaxSide, s.Height, s.Width)
	case s.Resize != Resize{}:
		return s.Resize.check(s)
	}
	return nil
}

// Fit scales the largest middle part of m that has the shape's proportions, unless the shape has a Resize. What is
// transparent is laid on white.
func (s Shape) Fit(m image.Image) []uint8 {
	planes, _ := s.fit(m, upright)
	return planes
}

// fit is Fit for an image that is stored in some orientation. It turns only the result, which is smaller.
func (s Shape) fit(m image.Image, o orientation) (planes []uint8, transparent bool) {
	if s.Resize != (Resize{}) {
		return s.resize(m, o)
	}
	whole, size := o.swap(m.Bounds().Size()), image.Pt(s.Width, s.Height)
	part := image.Pt(
		max(min(whole.X, whole.Y*s.Width/s.Height), 1),
		max(min(whole.Y, whole.X*s.Height/s.Width), 1))
	first, one := whole.Sub(part).Div(2), image.Pt(1, 1)
	from := image.Rectangle{o.stored(first, whole), o.stored(first.Add(part).Sub(one), whole)}.Canon()
	from.Max = from.Max.Add(one)
	from = from.Add(m.Bounds().Min)
	m, transparent = onWhite(m, from)

	rgba := image.NewRGBA(image.Rectangle{Max: o.swap(size)})
	if part == size {
		draw.Draw(rgba, rgba.Rect, m, from.Min, draw.Src)
	} else {
		draw.BiLinear.Scale(rgba, rgba.Rect, m, from, draw.Src, nil)
	}
	planes, n := make([]uint8, s.Size()), s.Height*s.Width
	offset := func(x, y int) int {
		p := o.stored(image.Pt(x, y), size)
		return rgba.PixOffset(p.X, p.Y)
	}
	for y := range s.Height {
		at, step := offset(0, y), offset(1, y)-offset(0, y)
		for i := y * s.Width; i < (y+1)*s.Width; i, at = i+1, at+step {
			r, g, b := rgba.Pix[at], rgba.Pix[at+1], rgba.Pix[at+2]
			if s.Channels == 1 { // by the weights of ITU-R BT.601
				planes[i] = uint8((299*int(r) + 587*int(g) + 114*int(b) + 500) / 1000)
			} else {
				planes[i], planes[n+i], planes[2*n+i] = r, g, b
			}
		}
	}
	return planes, transparent
}

// onWhite lays a part of m on white. If all of that part is opaque, it returns m itself, and false.
func onWhite(m image.Image, part image.Rectangle) (_ image.Image, transparent bool) {
	src, ok := m.(interface {
		image.RGBA64Image
		Opaque() bool
	})
	if !ok || src.Opaque() { // every type of image that has alpha has both methods
		return m, false
	}
	flat := image.NewRGBA(part)
	for y := part.Min.Y; y < part.Max.Y; y++ {
		for x := part.Min.X; x < part.Max.X; x++ {
			c := src.RGBA64At(x, y)
			level := func(v uint16) uint8 { return uint8((int(min(v, c.A)) + int(^c.A) + 0x80) / 0x101) }
			flat.SetRGBA(x, y, color.RGBA{level(c.R), level(c.G), level(c.B), 0xff})
			transparent = transparent || c.A != 0xffff
		}
	}
	if !transparent {
		return m, false
	}
	return flat, true
}

// Image returns the image that planes of this shape hold.
func (s Shape) Image(planes []uint8) image.Image {
	bounds, n := image.Rect(0, 0, s.Width, s.Height), s.Height*s.Width
	if s.Channels == 1 {
		return &image.Gray{Pix: planes, Stride: s.Width, Rect: bounds}
	}
	m := image.NewRGBA(bounds)
	for i := range n {
		m.Pix[4*i], m.Pix[4*i+1], m.Pix[4*i+2], m.Pix[4*i+3] = planes[i], planes[n+i], planes[2*n+i], 0xff
	}
	return m
}
