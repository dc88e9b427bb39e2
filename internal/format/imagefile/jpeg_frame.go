package imagefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"slices"
)

// block is the coefficients of 8 x 8 samples, in zigzag order.
type block [64]int16

// jpegFrame is the layout of a JPEG's samples.
type jpegFrame struct {
	progressive bool
	size        image.Point
	sampling    image.Point // the greatest of the components'
	mcus        image.Point // how many minimum coded units cover the image
	components  []*component
}

// component is one channel of a JPEG.
type component struct {
	id, quantTable byte
	sampling       image.Point // its blocks in a minimum coded unit
	size           image.Point // in samples
	stride         int         // its blocks in a row of minimum coded units

	// The rest is set from its first scan on.
	quant  [64]uint16
	blocks []block
	// For each coefficient, whether a scan has had it, and how many low bits the last such scan left out.
	begun   [64]bool
	missing [64]byte
}

// cover returns how many tiles of a size it takes to cover an area.
func cover(area, tile image.Point) image.Point {
	return image.Pt((area.X+tile.X-1)/tile.X, (area.Y+tile.Y-1)/tile.Y)
}

var blockSize = image.Pt(8, 8)

// parseFrame reads a frame's header (B.2.2).
func parseFrame(marker byte, b []byte) (*jpegFrame, error) {
	switch {
	case marker > progressiveFrame:
		return nil, errors.New("a lossless, hierarchical or arithmetic-coded JPEG is not supported")
	case len(b) < 6 || len(b) != 6+3*int(b[5]):
		return nil, errors.New("its frame's header has the wrong length")
	case b[0] != 8:
		return nil, fmt.Errorf("a JPEG of %d bits a sample is not supported", b[0])
	case b[5] != 1 && b[5] != 3 && b[5] != 4:
		return nil, fmt.Errorf("a JPEG of %d channels is not supported", b[5])
	}
	f := &jpegFrame{
		progressive: marker == progressiveFrame,
		size:        image.Pt(int(binary.BigEndian.Uint16(b[3:])), int(binary.BigEndian.Uint16(b[1:]))),
	}
	for entry := range slices.Chunk(b[6:], 3) {
		h, v := int(entry[1]>>4), int(entry[1]&15)
		switch {
		case min(h, v) < 1 || max(h, v) > 4:
			return nil, fmt.Errorf("a channel's sampling factors are %d and %d, and must be from 1 to 4", h, v)
		case entry[2] >= jpegTables:
			return nil, fmt.Errorf("a channel names quantization table %d", entry[2])
		case f.component(entry[0]) != nil:
			return nil, fmt.Errorf("it has channel %d twice", entry[0])
		}
		f.components = append(f.components, &component{id: entry[0], quantTable: entry[2], sampling: image.Pt(h, v)})
		f.sampling = image.Pt(max(f.sampling.X, h), max(f.sampling.Y, v))
	}
	f.mcus = cover(f.size, f.sampling.Mul(8))
	for _, c := range f.components {
		c.size = cover(image.Pt(f.size.X*c.sampling.X, f.size.Y*c.sampling.Y), f.sampling)
		c.stride = f.mcus.X * c.sampling.X
	}
	return f, nil
}

// component returns nil for an unknown id.
func (f *jpegFrame) component(id byte) *component {
	if i := slices.IndexFunc(f.components, func(c *component) bool { return c.id == id }); i >= 0 {
		return f.components[i]
	}
	return nil
}

// complete reports whether the scans so far have had every bit of every coefficient.
func (f *jpegFrame) complete() bool {
	return !slices.ContainsFunc(f.components, func(c *component) bool {
		return slices.Contains(c.begun[:], false) || c.missing != [64]byte{}
	})
}
