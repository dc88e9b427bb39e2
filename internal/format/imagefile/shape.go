package imagefile

import (
	"fmt"
	"image"

	"golang.org/x/image/draw"
)

// MaxSide is the greatest height and width of a [Shape].
const MaxSide = 1 << 13

// Shape is the size of an image that is held as one plane of bytes for each channel.
type Shape struct{ Channels, Height, Width int }

// Size returns the number of bytes.
func (s Shape) Size() int { return s.Channels * s.Height * s.Width }

// Check reports a shape that [Shape.Fit] cannot give.
func (s Shape) Check() error {
	switch {
	case s.Channels != 1 && s.Channels != 3:
		return fmt.Errorf("an image has 1 channel or 3, not %d", s.Channels)
	case min(s.Height, s.Width) < 1 || max(s.Height, s.Width) > MaxSide:
		return fmt.Errorf("an image's height and width are from 1 to %d, not %d and %d", MaxSide, s.Height, s.Width)
	}
	return nil
}

// Fit scales the largest middle part of m that has the shape's proportions. What is transparent becomes black.
func (s Shape) Fit(m image.Image) []uint8 {
	from, to := m.Bounds(), image.Rect(0, 0, s.Width, s.Height)
	part := image.Pt(
		max(min(from.Dx(), from.Dy()*s.Width/s.Height), 1),
		max(min(from.Dy(), from.Dx()*s.Height/s.Width), 1))
	from.Min = from.Min.Add(from.Size().Sub(part).Div(2))
	from.Max = from.Min.Add(part)

	rgba := image.NewRGBA(to)
	if part == to.Size() {
		draw.Draw(rgba, to, m, from.Min, draw.Src)
	} else {
		draw.BiLinear.Scale(rgba, to, m, from, draw.Src, nil)
	}
	planes, n := make([]uint8, s.Size()), s.Height*s.Width
	for i := range n {
		r, g, b := rgba.Pix[4*i], rgba.Pix[4*i+1], rgba.Pix[4*i+2]
		if s.Channels == 1 { // by the weights of ITU-R BT.601
			planes[i] = uint8((299*int(r) + 587*int(g) + 114*int(b) + 500) / 1000)
		} else {
			planes[i], planes[n+i], planes[2*n+i] = r, g, b
		}
	}
	return planes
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
