package imagefile

import "image"

// image turns a frame's coefficients into pixels.
func (f *jpegFrame) image(isYCbCr bool) image.Image {
	var (
		planes [4]*image.Gray
		rows   [4][]uint8
	)
	for i, c := range f.components {
		planes[i], rows[i] = c.samples(), make([]uint8, f.size.X)
	}
	if len(f.components) == 1 {
		return planes[0]
	}
	m := image.NewRGBA(image.Rectangle{Max: f.size})
	for y := range f.size.Y {
		for i, c := range f.components {
			upsample(rows[i], planes[i], y, c.sampling, f.sampling)
		}
		for x := range f.size.X {
			r, g, b := rows[0][x], rows[1][x], rows[2][x]
			if isYCbCr {
				r, g, b = fromYCbCr(r, g, b)
			}
			if rows[3] != nil { // CMYK, which is stored with 255 for no ink
				if isYCbCr {
					r, g, b = ^r, ^g, ^b
				}
				darken := func(v uint8) uint8 { return uint8((int(v)*int(rows[3][x]) + 0x7f) / 0xff) }
				r, g, b = darken(r), darken(g), darken(b)
			}
			p := m.Pix[y*m.Stride+4*x:][:4]
			p[0], p[1], p[2], p[3] = r, g, b, 0xff
		}
	}
	return m
}

func clampLevel(v int32) uint8 { return uint8(min(max(v, 0), 0xff)) }

// fromYCbCr is JFIF's conversion, with 16 bits after the point. Go's own rounds otherwise.
func fromYCbCr(y, cb, cr uint8) (r, g, b uint8) {
	luma, blue, red := int32(y)<<16+1<<15, int32(cb)-128, int32(cr)-128
	return clampLevel((luma + 91881*red) >> 16), clampLevel((luma - 22554*blue - 46802*red) >> 16),
		clampLevel((luma + 116130*blue) >> 16)
}

// upsample fills row y of an image from a plane whose sampling factors may be less than the image's. Like libjpeg, it
// interpolates where an axis is halved and none is cut further, and otherwise repeats samples.
func upsample(row []uint8, plane *image.Gray, y int, own, full image.Point) {
	width, height := plane.Rect.Dx(), plane.Rect.Dy()
	near := plane.Pix[y*own.Y/full.Y*plane.Stride:]
	far := plane.Pix[secondNearest(y, height)*plane.Stride:]
	wholeX, wholeY := own.X == full.X, own.Y == full.Y
	halfX, halfY := 2*own.X == full.X && width > 2, 2*own.Y == full.Y
	// Neighbours round halves in opposite ways, so that the mean is kept.
	switch {
	case halfX && halfY:
		for x := range row {
			i, j := x/2, secondNearest(x, width)
			row[x] = uint8((9*int(near[i]) + 3*int(near[j]) + 3*int(far[i]) + int(far[j]) + 8 - x&1) >> 4)
		}
	case halfX && wholeY:
		for x := range row {
			row[x] = uint8((3*int(near[x/2]) + int(near[secondNearest(x, width)]) + 1 + x&1) >> 2)
		}
	case wholeX && halfY:
		for x := range row {
			row[x] = uint8((3*int(near[x]) + int(far[x]) + 1 + y&1) >> 2)
		}
	case wholeX:
		copy(row, near)
	default:
		for x := range row {
			row[x] = near[x*own.X/full.X]
		}
	}
}

// secondNearest returns which of n samples at half the resolution is the nearest to pixel i, after i/2.
func secondNearest(i, n int) int { return min(max(i/2+2*(i&1)-1, 0), n-1) }

// zigzag is the place in a [block] of each coefficient, by row and column (figure A.6).
var zigzag = [8][8]uint8{
	{0, 1, 5, 6, 14, 15, 27, 28},
	{2, 4, 7, 13, 16, 26, 29, 42},
	{3, 8, 12, 17, 25, 30, 41, 43},
	{9, 11, 18, 24, 31, 40, 44, 53},
	{10, 19, 23, 32, 39, 45, 52, 54},
	{20, 22, 33, 38, 46, 51, 55, 60},
	{21, 34, 37, 47, 50, 56, 59, 61},
	{35, 36, 48, 49, 57, 58, 62, 63},
}

// samples transforms each block, by columns and then by rows. Between the two it keeps 2 bits after the point.
func (c *component) samples() *image.Gray {
	const keptBits, gainBits = 2, 3
	stride := 8 * c.stride
	plane := &image.Gray{Pix: make([]uint8, 64*len(c.blocks)), Stride: stride, Rect: image.Rectangle{Max: c.size}}
	for i := range c.blocks {
		b, out := &c.blocks[i], plane.Pix[i/c.stride*8*stride+i%c.stride*8:]
		var rows [8][8]int32
		for x := range 8 {
			var column [8]int32
			for y := range 8 {
				k := zigzag[y][x] & 63
				column[y] = int32(b[k]) * int32(c.quant[k])
			}
			inverseDCT(&column, dctBits-keptBits)
			for y := range 8 {
				rows[y][x] = column[y]
			}
		}
		for y := range 8 {
			inverseDCT(&rows[y], dctBits+keptBits+gainBits)
			for x, line := 0, out[y*stride:][:8]; x < 8; x++ {
				line[x] = clampLevel(rows[y][x] + 128)
			}
		}
	}
	return plane
}

const dctBits = 13

// inverseDCT is Loeffler, Ligtenberg and Moschytz's transform of 12 products. Its constants are sums of cos(kπ/16),
// times √2, with dctBits after the point. The results are √8 times too large, and are rounded off by some bits.
func inverseDCT(v *[8]int32, drop uint) {
	half := int32(1) << (drop - 1)
	sum, difference := (v[0]+v[4])<<dctBits+half, (v[0]-v[4])<<dctBits+half
	turn := 4433 * (v[2] + v[6])
	outer, inner := turn+6270*v[2], turn-15137*v[6]
	even0, even1, even2, even3 := sum+outer, difference+inner, difference-inner, sum-outer

	all := 9633 * (v[1] + v[3] + v[5] + v[7])
	of17, of35 := -7373*(v[1]+v[7]), -20995*(v[3]+v[5])
	of15, of37 := all-3196*(v[1]+v[5]), all-16069*(v[3]+v[7])
	odd0, odd1 := 12299*v[1]+of17+of15, 25172*v[3]+of35+of37
	odd2, odd3 := 16819*v[5]+of35+of15, 2446*v[7]+of17+of37

	v[0], v[7] = (even0+odd0)>>drop, (even0-odd0)>>drop
	v[1], v[6] = (even1+odd1)>>drop, (even1-odd1)>>drop
	v[2], v[5] = (even2+odd2)>>drop, (even2-odd2)>>drop
	v[3], v[4] = (even3+odd3)>>drop, (even3-odd3)>>drop
}
