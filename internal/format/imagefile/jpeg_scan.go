package imagefile

import (
	"errors"
	"fmt"
	"image"
	"slices"
)

// jpegScan is one pass over some components. A sequential JPEG's has all of their coefficients. A progressive one's has
// a band of them, and either their high bits or one bit more (annex G).
type jpegScan struct {
	bitReader
	components  []scanComponent
	progressive bool
	first, last int  // the band
	refines     bool // it adds a bit to earlier scans'
	shift       byte // how many low bits it leaves out
	emptyBlocks int  // how many more blocks have no new coefficient in the band
}

type scanComponent struct {
	*component
	dc, ac *huffmanTable
	lastDC int16
}

// parseScan reads a scan's header (B.2.3).
func parseScan(b []byte, f *jpegFrame, tables *huffmanTables) (*jpegScan, error) {
	if len(b) < 6 || len(b) != 4+2*int(b[0]) {
		return nil, errors.New("its header has the wrong length")
	}
	s, band := &jpegScan{progressive: f.progressive, last: 63}, b[len(b)-3:]
	if f.progressive {
		const mostShift = 13
		s.first, s.last, s.refines, s.shift = int(band[0]), int(band[1]), band[2]>>4 != 0, band[2]&15
		isDC, isAC := s.first == 0 && s.last == 0, 0 < s.first && s.first <= s.last && s.last < 64 && b[0] == 1
		if !isDC && !isAC || s.shift > mostShift || s.refines && band[2]>>4 != s.shift+1 {
			return nil, errors.New("its band of coefficients is not valid")
		}
	}
	for entry := range slices.Chunk(b[1:len(b)-3], 2) {
		c, dc, ac := scanComponent{component: f.component(entry[0])}, entry[1]>>4, entry[1]&15
		if c.component == nil {
			return nil, fmt.Errorf("it names channel %d, which the frame lacks", entry[0])
		}
		if dc < jpegTables && ac < jpegTables {
			c.dc, c.ac = tables[0][dc], tables[1][ac]
		}
		if c.dc == nil && s.first == 0 && !s.refines || c.ac == nil && s.last > 0 {
			return nil, errors.New("a Huffman table is missing")
		}
		// Each bit comes once, which also bounds the passes over a coefficient.
		for k := s.first; k <= s.last; k++ {
			if c.begun[k] != s.refines || s.refines && c.missing[k] != s.shift+1 || k > 0 && !c.begun[0] {
				return nil, errors.New("it does not follow from the scans before it")
			}
			c.begun[k], c.missing[k] = true, s.shift
		}
		s.components = append(s.components, c)
	}
	return s, nil
}

// decode reads each minimum coded unit. In a scan of one component that is one block, whatever the sampling, and there
// are only as many as cover the component (A.2.2).
func (s *jpegScan) decode(data []byte, mcus image.Point, restartInterval int) error {
	s.data = data
	alone := len(s.components) == 1
	if alone {
		mcus = cover(s.components[0].size, blockSize)
	}
	for n := range mcus.X * mcus.Y {
		if restartInterval > 0 && n > 0 && n%restartInterval == 0 {
			if err := s.restart(n/restartInterval - 1); err != nil {
				return err
			}
			s.emptyBlocks = 0
			for i := range s.components {
				s.components[i].lastDC = 0
			}
		}
		x, y := n%mcus.X, n/mcus.X
		for i := range s.components {
			c, unit := &s.components[i], s.components[i].sampling
			if alone {
				unit = image.Pt(1, 1)
			}
			for row := y * unit.Y; row < (y+1)*unit.Y; row++ {
				for column := x * unit.X; column < (x+1)*unit.X; column++ {
					s.block(c, &c.blocks[row*c.stride+column])
				}
			}
		}
		if err := s.err(); err != nil {
			return err
		}
	}
	return nil
}

func (s *jpegScan) block(c *scanComponent, b *block) {
	switch {
	case s.refines && s.first == 0:
		b[0] |= int16(s.take(1)) << s.shift
	case s.refines:
		s.refineAC(c.ac, b)
	case s.first == 0:
		size := s.symbol(c.dc)
		s.damaged = s.damaged || size > 15
		c.lastDC += s.signed(size & 15)
		b[0] = c.lastDC << s.shift
		s.readAC(c.ac, b)
	case s.emptyBlocks > 0:
		s.emptyBlocks--
	default:
		s.readAC(c.ac, b)
	}
}

// A symbol for AC coefficients is a number of zeros and the size in bits of the value after them. With a size of 0 it
// ends the block, unless it has mostZeros: then the value is one more zero.
const mostZeros = 15

// readAC reads the high bits of a block's AC coefficients (F.2.2.2 and G.1.2.2).
func (s *jpegScan) readAC(t *huffmanTable, b *block) {
	for k := max(s.first, 1); k <= s.last; k++ {
		symbol := s.symbol(t)
		zeros, size := symbol>>4, symbol&15
		k += zeros
		switch {
		case size == 0 && zeros < mostZeros:
			if s.progressive {
				s.emptyBlocks = 1<<zeros + int(s.take(zeros)) - 1
			}
			return
		case size == 0:
		case k > s.last:
			s.damaged = true
		default:
			b[k] = s.signed(size) << s.shift
		}
	}
}

// refineAC reads the next bit of a block's AC coefficients. Symbols place those that are new, by counting only the
// zeros between them (G.1.2.3).
func (s *jpegScan) refineAC(t *huffmanTable, b *block) {
	k := s.first
	for ; k <= s.last && s.emptyBlocks == 0; k++ {
		symbol := s.symbol(t)
		zeros, size := symbol>>4, symbol&15
		if size == 0 && zeros < mostZeros {
			s.emptyBlocks = 1<<zeros + int(s.take(zeros))
			break
		}
		value := s.signed(size) << s.shift
		k = s.refineUntil(b, k, zeros)
		if size > 1 || size == 1 && k > s.last {
			s.damaged = true
		} else if size == 1 {
			b[k] = value
		}
	}
	if s.emptyBlocks > 0 {
		s.refineUntil(b, k, len(b))
		s.emptyBlocks--
	}
}

// refineUntil passes some zeros from k on, and returns the place of the next, or the band's end. Each other coefficient
// on the way gets a bit.
func (s *jpegScan) refineUntil(b *block, k, zeros int) int {
	for ; k <= s.last; k++ {
		switch {
		case b[k] > 0:
			b[k] += int16(s.take(1)) << s.shift
		case b[k] < 0:
			b[k] -= int16(s.take(1)) << s.shift
		case zeros == 0:
			return k
		default:
			zeros--
		}
	}
	return k
}
