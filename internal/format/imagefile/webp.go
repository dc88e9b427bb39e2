package imagefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"image/draw"
	"io"
	"iter"
	"slices"

	"golang.org/x/image/webp"
)

// chunks yields the type and the data of each chunk of a RIFF file from an offset on.
func chunks(f file, at int64) iter.Seq2[string, file] {
	return func(yield func(string, file) bool) {
		for start := f.bytes(at, 8); len(start) == 8; start = f.bytes(at, 8) {
			length := int64(binary.LittleEndian.Uint32(start[4:]))
			if !yield(string(start[:4]), f.part(at+8, length)) {
				return
			}
			at += 8 + length + length%2
		}
	}
}

func chunk(kind string, data ...[]byte) []byte {
	joined := slices.Concat(data...)
	start := binary.LittleEndian.AppendUint32([]byte(kind), uint32(len(joined)))
	return slices.Concat(start, joined, make([]byte, len(joined)%2))
}

const firstWebPChunk = 12

func webpHeader(f file) (header, error) {
	c, err := webp.DecodeConfig(f)
	var meta metadata
	for kind, data := range chunks(f, firstWebPChunk) {
		switch kind {
		case "EXIF":
			meta.readEXIF(data)
		case "XMP ":
			meta.readXMP(data)
		}
	}
	return header{size: image.Pt(c.Width, c.Height), orientation: meta.orientation()}, err
}

// decodeWebP returns a still image, or an animation's first frame on a transparent canvas.
func decodeWebP(contents []byte, h header) (image.Image, error) {
	if int64(binary.LittleEndian.Uint32(contents[4:])) > int64(len(contents)-8) {
		return nil, io.ErrUnexpectedEOF
	}
	const frameHeaderSize = 16
	f, whole := inMemory(contents), image.Rectangle{Max: h.size}
	for kind, data := range chunks(f, firstWebPChunk) {
		if kind != "ANMF" || data.Size() < frameHeaderSize {
			continue
		}
		b := data.bytes(0, frameHeaderSize)
		field := func(i int) int { return int(binary.LittleEndian.Uint32(b[3*i:]) & 0xffffff) }
		place := image.Rect(0, 0, field(2)+1, field(3)+1).Add(image.Pt(2*field(0), 2*field(1)))
		if !place.In(whole) {
			return nil, errors.New("its first frame is outside its canvas")
		}
		frame, err := decodeWebPFrame(chunks(data, frameHeaderSize), place.Size())
		if err != nil || place == whole {
			return frame, err
		}
		canvas := image.NewNRGBA(whole)
		draw.Draw(canvas, place, frame, image.Point{}, draw.Src)
		return canvas, nil
	}
	return decodeWebPFrame(chunks(f, firstWebPChunk), h.size)
}

// decodeWebPFrame gives the library a file of one frame's chunks, since it reads no animations.
func decodeWebPFrame(frame iter.Seq2[string, file], size image.Point) (image.Image, error) {
	const hasAlpha = 0x10
	var alpha []byte
	features := make([]byte, 4)
	for kind, data := range frame {
		switch kind {
		case "ALPH":
			alpha, features[0] = chunk(kind, data.bytes(0, data.Size())), hasAlpha
		case "VP8 ", "VP8L":
			side := func(n int) []byte { return binary.LittleEndian.AppendUint32(nil, uint32(n-1))[:3] }
			m, err := webp.Decode(bytes.NewReader(chunk("RIFF", []byte("WEBP"),
				chunk("VP8X", features, side(size.X), side(size.Y)), alpha, chunk(kind, data.bytes(0, data.Size())))))
			switch m := m.(type) {
			case *image.YCbCr:
				return fromVideoRange(&image.NYCbCrA{YCbCr: *m}), nil
			case *image.NYCbCrA:
				return fromVideoRange(m), nil
			}
			return m, err
		}
	}
	return nil, errors.New("it has no frame")
}

// fromVideoRange converts a lossy WebP's colours. Those are ITU-R BT.601's, with black at 16 and white at 235, while
// Go's YCbCr is JPEG's, from 0 to 255. Chroma, which has half the resolution, is interpolated. Alpha may be nil.
func fromVideoRange(m *image.NYCbCrA) *image.NRGBA {
	out := image.NewNRGBA(m.Rect)
	width, height := m.Rect.Dx(), m.Rect.Dy()
	level := func(v int) uint8 { return clampLevel(int32(v+1<<15) >> 16) }
	for y := range height {
		near, far := y/2*m.CStride, secondNearest(y, (height+1)/2)*m.CStride
		for x := range width {
			i, j := x/2, secondNearest(x, (width+1)/2)
			chroma := func(c []uint8) int {
				return (9*int(c[near+i])+3*int(c[near+j])+3*int(c[far+i])+int(c[far+j])+8)>>4 - 128
			}
			luma, cb, cr := 76309*(int(m.Y[y*m.YStride+x])-16), chroma(m.Cb), chroma(m.Cr)
			p := out.Pix[y*out.Stride+4*x:][:4]
			p[0], p[1], p[2], p[3] = level(luma+104597*cr), level(luma-25675*cb-53279*cr), level(luma+132201*cb), 0xff
			if m.A != nil {
				p[3] = m.A[y*m.AStride+x]
			}
		}
	}
	return out
}
