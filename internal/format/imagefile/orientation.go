package imagefile

import (
	"cmp"
	"image"
	"regexp"
)

// orientation is EXIF's number, from 1 to 8, for how an image is turned and mirrored in its file. 0 is for none.
type orientation int

const upright orientation = 1

// swap converts between the sizes of the stored image and the upright one.
func (o orientation) swap(size image.Point) image.Point {
	if o >= 5 {
		return image.Pt(size.Y, size.X)
	}
	return size
}

// stored returns where a pixel of an upright image of some size is stored.
func (o orientation) stored(p, size image.Point) image.Point {
	if o == 2 || o == 3 || o == 6 || o == 7 {
		p.X = size.X - 1 - p.X
	}
	if o == 3 || o == 4 || o == 7 || o == 8 {
		p.Y = size.Y - 1 - p.Y
	}
	return o.swap(p)
}

const (
	exifPrefix  = "Exif\x00\x00"
	maxMetadata = 1 << 20 // bytes that are searched, of a piece of text
)

// metadata collects a file's orientation. The first in EXIF counts or, failing that, the first in XMP.
type metadata struct{ exif, xmp orientation }

func (m *metadata) orientation() orientation { return cmp.Or(m.exif, m.xmp) }

// readEXIF ignores damage, as viewers do: the pixels may be sound.
func (m *metadata) readEXIF(f file) {
	if f.startsWith(exifPrefix) {
		f = f.part(int64(len(exifPrefix)), f.Size())
	}
	if m.exif != 0 {
		return
	}
	d, _ := readDirectory(f)
	if n := d.number(tagOrientation); n >= 1 && n <= 8 {
		m.exif = orientation(n)
	}
}

var xmpOrientation = regexp.MustCompile(`tiff:Orientation(?:=["']|>)([1-8])`)

func (m *metadata) readXMP(f file) {
	if match := xmpOrientation.FindSubmatch(f.bytes(0, maxMetadata)); match != nil {
		m.xmp = cmp.Or(m.xmp, orientation(match[1][0]-'0'))
	}
}
