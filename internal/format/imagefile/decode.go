package imagefile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"io"
	"os"
)

const (
	maxBytes  = 1 << 29
	maxPixels = 1 << 27
	// maxScans bounds the time that a JPEG takes: a scan of a few bytes can pass over every pixel. Encoders write about ten.
	maxScans = 500

	pngMagic, jpegMagic = "\x89PNG", "\xff\xd8"
)

// format returns the decoders for a file that starts with these bytes.
func format(start []byte) (config func(io.Reader) (image.Config, error), decode func(io.Reader) (image.Image, error), err error) {
	switch {
	case bytes.HasPrefix(start, []byte(pngMagic)):
		return png.DecodeConfig, png.Decode, nil
	case bytes.HasPrefix(start, []byte(jpegMagic)):
		return jpeg.DecodeConfig, jpeg.Decode, nil
	case len(start) == 0:
		return nil, nil, errors.New("it is empty")
	}
	return nil, nil, fmt.Errorf("it is neither a PNG nor a JPEG: it starts with %q", start[:min(len(start), 4)])
}

// Measure returns a file's own shape from its header, or the zero Shape if that cannot be read.
func Measure(path string) Shape {
	file, err := os.Open(path)
	if err != nil {
		return Shape{}
	}
	defer file.Close()
	r := bufio.NewReader(file)
	start, _ := r.Peek(len(pngMagic)) // a shorter file has no format
	config, _, err := format(start)
	if err != nil {
		return Shape{}
	}
	c, err := config(r)
	if err != nil || c.Height == 0 || c.Width == 0 {
		return Shape{}
	}
	if c.ColorModel == color.GrayModel || c.ColorModel == color.Gray16Model {
		return Shape{1, c.Height, c.Width}
	}
	return Shape{3, c.Height, c.Width}
}

// Read decodes the file at path, and returns its pixels in a shape. An error names the file.
func Read(path string, s Shape) ([]uint8, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m, err := Decode(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s.Fit(m), nil
}

// Decode reads a PNG or a JPEG, whatever its name says.
func Decode(r io.Reader) (image.Image, error) {
	contents, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(contents) > maxBytes {
		return nil, fmt.Errorf("it is over the limit of %d MiB", maxBytes>>20)
	}
	config, decode, err := format(contents)
	if err != nil {
		return nil, err
	}
	c, err := config(bytes.NewReader(contents))
	if err != nil {
		return nil, fmt.Errorf("in its header: %w", plainEnd(err))
	}
	switch pixels := int64(c.Width) * int64(c.Height); {
	case pixels == 0:
		return nil, errors.New("it has no pixels")
	case pixels > maxPixels:
		return nil, fmt.Errorf("its %d x %d pixels are over the limit of %d", c.Width, c.Height, maxPixels)
	case pixels > mostPixels(contents): // the decoders allocate all of them before reading any
		return nil, fmt.Errorf("it is cut off: %d bytes cannot hold %d x %d pixels", len(contents), c.Width, c.Height)
	case scans(contents) > maxScans:
		return nil, fmt.Errorf("its %d scans are over the limit of %d", scans(contents), maxScans)
	}
	m, err := decode(bytes.NewReader(contents))
	if err != nil {
		return nil, fmt.Errorf("in its pixels: %w", plainEnd(err))
	}
	return m, nil
}

func plainEnd(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errors.New("it is cut off")
	}
	return err
}

// scans counts a JPEG's passes over its pixels. Thumbnails, and whatever follows its end, do not count.
func scans(contents []byte) (n int) {
	const firstRestart, endOfImage, startOfScan = 0xd0, 0xd9, 0xda
	rest, more := bytes.CutPrefix(contents, []byte(jpegMagic))
	for more {
		_, rest, more = bytes.Cut(rest, []byte{0xff})
		if len(rest) < 3 || rest[0] == endOfImage {
			break
		}
		marker, length := rest[0], int(binary.BigEndian.Uint16(rest[1:]))
		if marker == startOfScan {
			n++
		}
		if marker != 0 && marker != 0xff && marker&^7 != firstRestart { // those have no length
			rest = rest[min(1+length, len(rest)):]
		}
	}
	return n
}

// mostPixels returns how many pixels a file with a sound header could hold, at its format's best compression.
func mostPixels(contents []byte) int64 {
	bits := 8 * int64(len(contents))
	if !bytes.HasPrefix(contents, []byte(pngMagic)) {
		return 64 * bits // a block of 8 x 8 takes at least one bit
	}
	const deflateRatio, depthAt = 1032, 24
	return bits * deflateRatio / int64(max(contents[depthAt], 1))
}
