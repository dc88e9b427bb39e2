package imagefile

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"io"
	"os"
	"regexp"
	"slices"
)

// Formats names the formats that can be read, for messages.
const Formats = "PNG, JPEG, WebP, GIF, BMP or TIFF"

const (
	maxBytes  = 1 << 29
	maxPixels = 1 << 27
	magicSize = 18
)

// format reads one kind of file.
type format struct {
	magic  *regexp.Regexp // matches the first bytes, in hexadecimal
	header func(file) (header, error)
	decode func(contents []byte, h header) (image.Image, error)
}

var (
	pngFormat  = &format{regexp.MustCompile(`^89504e47`), pngHeader, decodePNG}
	jpegFormat = &format{regexp.MustCompile(`^ffd8`), jpegHeader, decodeJPEG}
	formats    = []*format{
		pngFormat, jpegFormat,
		{regexp.MustCompile(`^52494646.{8}57454250`), webpHeader, decodeWebP}, // RIFF, a length, WEBP
		{regexp.MustCompile(`^474946383[79]61`), gifHeader, decodeGIF},        // GIF87a or GIF89a
		{regexp.MustCompile(`^424d.{26}000000`), bmpHeader, decodeBMP},        // BM, and a header of under 256 bytes
		{regexp.MustCompile(`^(49492a00|4d4d002a)`), tiffHeader, decodeTIFF},  // II or MM, and 42 in that byte order
	}
)

// header is what a file says of its image, short of the pixels.
type header struct {
	size        image.Point // as stored
	grey        bool
	orientation orientation
	// pixelsPerByte is the most that the format's best compression achieves, or 0 if that has no bound.
	pixelsPerByte int64
}

func headerOf(c image.Config) header {
	grey := c.ColorModel == color.GrayModel || c.ColorModel == color.Gray16Model
	return header{size: image.Pt(c.Width, c.Height), grey: grey}
}

// file is a file, or a part of one, that can be read at any place.
type file struct{ *io.SectionReader }

func inMemory(contents []byte) file {
	return file{io.NewSectionReader(bytes.NewReader(contents), 0, int64(len(contents)))}
}

// part returns n bytes from an offset, or as many as there are.
func (f file) part(offset, n int64) file {
	return file{io.NewSectionReader(f, offset, max(min(n, f.Size()-offset), 0))}
}

// bytes is like part, but reads them.
func (f file) bytes(offset, n int64) []byte {
	b := make([]byte, max(min(n, f.Size()-offset), 0))
	read, _ := f.ReadAt(b, offset) // to callers, a failure is the end of the file
	return b[:read]
}

func (f file) startsWith(prefix string) bool { return string(f.bytes(0, int64(len(prefix)))) == prefix }

func (f file) format() (*format, error) {
	start := f.bytes(0, magicSize)
	digits := fmt.Sprintf("%x", start)
	switch i := slices.IndexFunc(formats, func(kind *format) bool { return kind.magic.MatchString(digits) }); {
	case i >= 0:
		return formats[i], nil
	case len(start) == 0:
		return nil, errors.New("it is empty")
	case f.startsWith("II+\x00") || f.startsWith("MM\x00+"):
		return nil, errors.New("a BigTIFF is not supported")
	case len(start) >= 12 && string(start[4:8]) == "ftyp":
		return nil, fmt.Errorf("it is not a %s but a HEIC, an AVIF or a video, of the type %q", Formats, start[8:12])
	}
	return nil, fmt.Errorf("it is not a %s: it starts with %q", Formats, start[:min(len(start), 4)])
}

// inspect calls look with the file at path, unless that cannot be opened.
func inspect(path string, look func(file)) {
	opened, err := os.Open(path)
	if err != nil {
		return
	}
	defer opened.Close()
	if info, err := opened.Stat(); err == nil {
		look(file{io.NewSectionReader(opened, 0, info.Size())})
	}
}

// Measure returns the shape of a file's upright image from its header, or the zero Shape if that cannot be read.
func Measure(path string) (s Shape) {
	inspect(path, func(f file) {
		kind, err := f.format()
		if err != nil {
			return
		}
		h, err := kind.header(f)
		if err != nil || h.size.X <= 0 || h.size.Y <= 0 {
			return
		}
		size := h.orientation.swap(h.size)
		s = Shape{Channels: 3, Height: size.Y, Width: size.X}
		if h.grey {
			s.Channels = 1
		}
	})
	return s
}

// Traits say how an image differs from a plain one.
type Traits struct {
	Turned      bool // or mirrored, by its orientation
	Transparent bool // somewhere in the part that was taken
	OtherKind   bool // it is not a PNG or a JPEG, or is not named as one
}

// Read decodes the file at path, and returns its pixels in a shape. An error names the file.
func Read(path string, s Shape) ([]uint8, Traits, error) {
	opened, err := os.Open(path)
	if err != nil {
		return nil, Traits{}, err
	}
	defer opened.Close()
	pixels, traits, err := Decode(opened, s)
	if err != nil {
		return nil, Traits{}, fmt.Errorf("%s: %w", path, err)
	}
	traits.OtherKind = traits.OtherKind || !slices.Contains(plainEndings, ending(path))
	return pixels, traits, nil
}

// Decode reads an image, or the first of several, and returns its pixels in a shape.
func Decode(r io.Reader, s Shape) ([]uint8, Traits, error) {
	contents, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return nil, Traits{}, err
	}
	if len(contents) > maxBytes {
		return nil, Traits{}, fmt.Errorf("it is over the limit of %d MiB", maxBytes>>20)
	}
	kind, err := inMemory(contents).format()
	if err != nil {
		return nil, Traits{}, err
	}
	h, err := kind.header(inMemory(contents))
	if err != nil {
		return nil, Traits{}, fmt.Errorf("in its header: %w", plainEnd(err))
	}
	if err := h.check(len(contents)); err != nil {
		return nil, Traits{}, err
	}
	decode := kind.decode
	if kind == jpegFormat && s.Resize != (Resize{}) {
		decode = decodeJPEGAsPillow
	}
	m, err := decode(contents, h)
	if err != nil {
		return nil, Traits{}, fmt.Errorf("in its pixels: %w", plainEnd(err))
	}
	pixels, transparent := s.fit(m, h.orientation)
	return pixels, Traits{h.orientation > upright, transparent, kind != pngFormat && kind != jpegFormat}, nil
}

// check holds an image to the limits and to its file's length, as the decoders allocate every pixel before reading any.
func (h header) check(length int) error {
	width, height := int64(h.size.X), int64(h.size.Y)
	switch {
	case width <= 0 || height <= 0:
		return errors.New("it has no pixels")
	case width > maxPixels/height:
		return fmt.Errorf("its %d x %d pixels are over the limit of %d", width, height, maxPixels)
	case h.pixelsPerByte > 0 && width*height > h.pixelsPerByte*int64(length):
		return fmt.Errorf("it is cut off: %d bytes cannot hold %d x %d pixels", length, width, height)
	}
	return nil
}

func plainEnd(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errors.New("it is cut off")
	}
	return err
}
