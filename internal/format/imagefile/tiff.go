package imagefile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/color"

	"golang.org/x/image/tiff"
)

// The meanings of a TIFF's samples, and of the first extra one.
const (
	whiteIsZero, blackIsZero, photometricRGB, photometricCMYK = 0, 1, 2, 5
	premultipliedAlpha, straightAlpha                         = 1, 2
)

func tiffHeader(f file) (header, error) {
	d, err := readDirectory(f)
	if err != nil {
		return header{}, err
	}
	var meta metadata
	meta.readEXIF(f)
	xmp, _ := d.values(tagXMP)
	meta.readXMP(xmp)
	h := header{
		size: image.Pt(d.number(tagWidth), d.number(tagHeight)), grey: d.number(tagPhotometric) <= blackIsZero,
		orientation: meta.orientation(),
	}
	if !isFax(d) { // in whose codes a bit can stand for a row
		h.pixelsPerByte = 8 * lzwRatio / int64(min(max(d.number(tagBitsPerSample), 1), 16))
	}
	return h, nil
}

func isFax(d directory) bool {
	const group3, group4 = 3, 4
	return d.number(tagCompression) == group3 || d.number(tagCompression) == group4
}

func decodeTIFF(contents []byte, h header) (image.Image, error) {
	d, err := readDirectory(inMemory(contents))
	if err != nil {
		return nil, err
	}
	samples, photometric, alpha := d.number(tagSamples), d.number(tagPhotometric), d.number(tagExtraSamples)
	hasAlpha := alpha == premultipliedAlpha || alpha == straightAlpha
	colours := map[int]int{whiteIsZero: 1, blackIsZero: 1, photometricRGB: 3, photometricCMYK: 4}[photometric]
	switch {
	case samples > 1 && d.number(tagPlanar) == 2:
		return nil, errors.New("a TIFF whose channels are stored apart is not supported")
	case samples <= 1 || colours == 0 || colours == 3 && (samples == 3 || samples == 4 && hasAlpha):
		m, err := tiff.Decode(bytes.NewReader(contents))
		// A fax's "white" runs are zeros, which the library shows as white whatever zero means.
		if grey, ok := m.(*image.Gray); ok && isFax(d) && photometric == blackIsZero {
			for i := range grey.Pix {
				grey.Pix[i] ^= 0xff
			}
		}
		return m, err
	case samples < colours || samples > colours+1:
		return nil, fmt.Errorf("a TIFF with %d samples for %d colours is not supported", samples, colours)
	}
	// The library knows no CMYK, grey with alpha, or unused fourth sample.
	raw, err := tiffSamples(d, h.size, samples)
	if err != nil {
		return nil, err
	}
	m := image.NewRGBA64(image.Rectangle{Max: h.size})
	for i := range h.size.X * h.size.Y {
		s, c := raw[i*samples:][:samples], color.NRGBA{A: 0xff}
		switch photometric {
		case whiteIsZero:
			c.R, c.G, c.B = ^s[0], ^s[0], ^s[0]
		case blackIsZero:
			c.R, c.G, c.B = s[0], s[0], s[0]
		case photometricRGB:
			c.R, c.G, c.B = s[0], s[1], s[2]
		case photometricCMYK:
			c.R, c.G, c.B = color.CMYKToRGB(s[0], s[1], s[2], s[3])
		}
		if hasAlpha && samples > colours {
			c.A = s[colours]
		}
		r, g, b, a := c.RGBA()
		if alpha == premultipliedAlpha {
			r, g, b, a = color.RGBA(c).RGBA()
		}
		m.SetRGBA64(i%h.size.X, i/h.size.X, color.RGBA64{uint16(r), uint16(g), uint16(b), uint16(a)})
	}
	return m, nil
}

// tiffSamples returns the top byte of each sample of each pixel. It has the library read them as a wider grey image.
func tiffSamples(d directory, size image.Point, samples int) ([]uint8, error) {
	const horizontal = 2 // the predictor by which a sample is its difference from that of the pixel before
	bits, predicted, tile := d.number(tagBitsPerSample), d.number(tagPredictor) == horizontal, d.number(tagTileWidth)
	d.set(tagWidth, size.X*samples)
	d.set(tagTileWidth, tile*samples)
	d.set(tagBitsPerSample, bits)
	d.set(tagPhotometric, blackIsZero)
	delete(d.entries, tagPredictor)
	wide, err := tiff.Decode(d.rewrite())
	if err != nil {
		return nil, err
	}
	raw, row, run := make([]uint8, 0, size.X*size.Y*samples), make([]uint16, size.X*samples), cmp.Or(tile, size.X)
	for y := range size.Y {
		for x := range row {
			switch wide := wide.(type) {
			case *image.Gray:
				row[x] = uint16(wide.GrayAt(x, y).Y) << 8
			case *image.Gray16:
				row[x] = wide.Gray16At(x, y).Y
			}
			if predicted && x/samples%run > 0 {
				row[x] += row[x-samples]
			}
			raw = append(raw, uint8(row[x]>>8))
		}
	}
	return raw, nil
}
