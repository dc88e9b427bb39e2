package imagefile

import (
	"bytes"
	"image"
	"image/color"
	"image/gif"
	"slices"
)

// lzwRatio is the most bytes that one of LZW's can stand for: 4,096 for a code of 12 bits.
const lzwRatio = 2731

func gifHeader(f file) (header, error) {
	c, err := gif.DecodeConfig(f)
	return header{size: image.Pt(c.Width, c.Height), pixelsPerByte: lzwRatio}, err
}

// decodeGIF returns the first frame. What that leaves of the canvas is transparent if the frame has such a colour,
// and otherwise of its first colour.
func decodeGIF(contents []byte, h header) (image.Image, error) {
	m, err := gif.Decode(bytes.NewReader(contents))
	frame, ok := m.(*image.Paletted)
	if err != nil || !ok || frame.Rect.Size() == h.size {
		return m, err
	}
	unpainted := max(slices.Index(frame.Palette, color.Color(color.RGBA{})), 0)
	canvas := &image.Paletted{
		Pix: bytes.Repeat([]byte{byte(unpainted)}, h.size.X*h.size.Y), Stride: h.size.X,
		Rect: image.Rectangle{Max: h.size}, Palette: frame.Palette,
	}
	for y := range frame.Rect.Dy() {
		row := frame.Pix[y*frame.Stride:][:frame.Rect.Dx()]
		copy(canvas.Pix[canvas.PixOffset(frame.Rect.Min.X, frame.Rect.Min.Y+y):], row)
	}
	return canvas, nil
}
