package data_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/color/palette"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/fuzztest"
)

// fuzzReader holds a reader to returning either an error or an array that can be used, and to perByte bytes of
// memory for each of the file's.
func fuzzReader(f *testing.F, read reader, perByte int, repair func([]byte) []byte) {
	for _, c := range soundFiles {
		if _, err := read(bytes.NewReader(c.file)); err == nil {
			f.Add(c.file)
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		file = repair(file)
		var a *kiln.Array
		var err error
		fuzztest.Bounded(t, perByte*fuzztest.Size(file), func() { a, err = read(bytes.NewReader(file)) })
		if err != nil {
			return
		}
		values, err := kiln.Data[float64](a)
		if err != nil || (len(values) == 0) != slices.Contains(a.Shape(), 0) {
			t.Fatalf("shape %v gave %d values and the error %v", a.Shape(), len(values), err)
		}
	})
}

func FuzzReadIDX(f *testing.F) { fuzzReader(f, data.ReadIDX, 8, bytes.Clone) }
func FuzzReadNPY(f *testing.F) { fuzzReader(f, data.ReadNPY, 32, bytes.Clone) }

func FuzzReadImage(f *testing.F) {
	bounds := image.Rect(0, 0, 3, 2)
	for _, m := range []image.Image{
		image.NewGray16(bounds), image.NewNRGBA64(bounds), image.NewPaletted(bounds, palette.WebSafe[:2]),
	} {
		f.Add(asPNG(m))
	}
	coloured := asJPEG(filled(17, 9, color.NRGBA{10, 200, 30, 255}))
	f.Add(coloured)
	f.Add(bytes.Replace(coloured, []byte{0xff, 0xc0}, []byte{0xff, 0xc2}, 1)) // which says that it is progressive
	f.Add(claiming(10_000))
	// Compression lets a byte stand for 8,256 pixels of one bit. Each may be decoded to four bytes, twice if
	// interlaced.
	fuzzReader(f, readPixel, 8256*10, func(file []byte) []byte {
		if !bytes.HasPrefix(file, []byte("\x89PNG")) && !bytes.HasPrefix(file, []byte("\xff\xd8")) {
			return nil // other formats compress further, and have imagefile's FuzzDecode
		}
		return withChecksums(file)
	})
}

// withChecksums corrects a PNG's checksums, which would keep a fuzzer from reaching anything behind them.
func withChecksums(file []byte) []byte {
	file = bytes.Clone(file)
	for rest, isPNG := bytes.CutPrefix(file, []byte("\x89PNG\r\n\x1a\n")); isPNG && len(rest) >= 12; {
		end := 8 + int(binary.BigEndian.Uint32(rest))
		if end+4 > len(rest) {
			break
		}
		binary.BigEndian.PutUint32(rest[end:], crc32.ChecksumIEEE(rest[4:end]))
		rest = rest[end+4:]
	}
	return file
}

// FuzzOpenImages puts two files in each layout that has more than images in its files.
func FuzzOpenImages(f *testing.F) {
	const classNames = 16 << 20 // one label can call for 100,000
	names := [][2]string{
		{"train-images-idx3-ubyte", "train-labels-idx1-ubyte"}, {"x_train.npy", "y_train.npy"},
		{"data_batch_1.bin", "batches.meta.txt"}, {"train.bin", "test.bin"},
	}
	f.Add(uint8(0), idx(8, []uint32{1, 1, 2}, 1, 2), idx(8, []uint32{1}, 3))
	f.Add(uint8(1), npy("|u1", "False", "(1, 1, 1, 3)", 1, 2, 3), npy("|u1", "False", "(1,)", 0))
	f.Add(uint8(2), zipped(record(1)), cifar10["cifar-10-batches-bin/batches.meta.txt"])
	f.Add(uint8(3), record(1, 2), []byte{})
	f.Fuzz(func(t *testing.T, layout uint8, first, second []byte) {
		pair := names[int(layout)%len(names)]
		dir := files{pair[0]: first, pair[1]: second}.write(t)
		var m *data.Images
		var err error
		fuzztest.Bounded(t, classNames+512*(fuzztest.Size(first)+fuzztest.Size(second)), func() {
			m, err = data.OpenImages(t.Context(), dir)
		})
		if err != nil {
			return
		}
		if images, err := read(t.Context(), m, data.Epoch{}); err != nil || len(images) != m.Len() {
			t.Fatalf("read %d of %d images, with the error %v", len(images), m.Len(), err)
		}
	})
}
