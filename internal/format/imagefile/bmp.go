package imagefile

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"slices"

	"golang.org/x/image/bmp"
)

func bmpHeader(f file) (header, error) {
	c, err := bmp.DecodeConfig(f)
	if errors.Is(err, bmp.ErrUnsupported) {
		return header{}, errors.New("a BMP with run-length codes, 16 bits a pixel, other masks than BGRA's " +
			"or an unusual header is not supported")
	}
	palette, paletted := c.ColorModel.(color.Palette) // which is the format's only way to be grey
	grey := paletted && !slices.ContainsFunc(palette, func(c color.Color) bool {
		r, g, b, _ := c.RGBA()
		return r != g || g != b
	})
	return header{size: image.Pt(c.Width, c.Height), grey: grey, pixelsPerByte: 8}, err
}

func decodeBMP(contents []byte, _ header) (image.Image, error) {
	const compressionAt = 30
	m, err := bmp.Decode(bytes.NewReader(contents))
	// Without masks a pixel's fourth byte is padding, which the library takes for alpha after the longer headers.
	if padded, ok := m.(*image.NRGBA); ok && contents[compressionAt] == 0 {
		for i := 3; i < len(padded.Pix); i += 4 {
			padded.Pix[i] = 0xff
		}
	}
	return m, err
}
