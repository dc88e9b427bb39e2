package imagefile

import (
	"bytes"
	"image"
	"image/color"
	"image/jpeg"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/fuzztest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func sampleNamed(tb testing.TB, name string) []byte {
	all := samples(tb)
	return all[slices.IndexFunc(all, func(s sample) bool { return s.name == name })].file
}

// photo returns a JPEG of Go's, of ramps with some grain.
func photo(tb testing.TB, width, height int) []byte {
	m, random := image.NewRGBA(image.Rect(0, 0, width, height)), rand.New(rand.NewPCG(1, 2))
	for i := range width * height {
		x, y, grain := i%width, i/width, random.IntN(24)
		m.SetRGBA(x, y, color.RGBA{uint8(x/3 + grain), uint8(y/2 + grain), uint8(x/5 + y/5 + grain), 0xff})
	}
	var file bytes.Buffer
	check(tb, jpeg.Encode(&file, m, &jpeg.Options{Quality: 90}))
	return file.Bytes()
}

func TestAPlainJPEGKeepsGosPixels(t *testing.T) {
	file, shape := photo(t, 40, 30), Shape{Channels: 3, Height: 30, Width: 40}
	want, err := jpeg.Decode(bytes.NewReader(file))
	check(t, err)
	got, _, err := Decode(bytes.NewReader(file), shape)
	check(t, err)
	if most := difference(got, shape.Fit(want)); most > 0 {
		t.Errorf("it differs by %d levels", most)
	}
}

func TestAPretrainedModelGetsPillowsPixelsOfAPlainJPEG(t *testing.T) {
	// Without its tables, which are the standard ones, the file is of a kind that TestPixelsArePillows covers.
	file := photo(t, 40, 30)
	bare := bytes.Replace(file, []byte{0xff, defineHuffman}, []byte{0xff, app1}, 1)
	shape := Shape{Channels: 3, Height: 30, Width: 40}
	want, _, err := Decode(bytes.NewReader(bare), shape)
	check(t, err)
	shape.Resize = Resize{Filter: "bilinear", Shorter: 30}
	got, _, err := Decode(bytes.NewReader(file), shape)
	check(t, err)
	if most := difference(got, want); most > 0 {
		t.Errorf("it differs by %d levels", most)
	}
}

func TestAWholeJPEGNeedsNoEndMarker(t *testing.T) {
	shape := Shape{Channels: 3, Height: 21, Width: 37}
	for _, name := range []string{"rare-webcam.jpg", "rare-restart-2-20.jpg"} {
		file := sampleNamed(t, name)
		want, _, err := Decode(bytes.NewReader(file), shape)
		check(t, err)
		for _, padding := range []int{0, 4096} {
			got, _, err := Decode(bytes.NewReader(slices.Concat(file[:len(file)-2], make([]byte, padding))), shape)
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("%s with %d zeros for its end marker gives other pixels, or %v", name, padding, err)
			}
		}
	}
}

func TestSharedJPEGs(t *testing.T) {
	for name, want := range map[string]int{ // the sum of each of Pillow's levels times its place, from 1
		"progressive-restart.jpg": 615385390, "odd-sampling.jpg": 604176384, "no-huffman-tables.jpg": 1501115418,
	} {
		path := testenv.Shared(t, "faults", "images", name)
		pixels, _, err := Read(path, Measure(path))
		check(t, err)
		got := 0
		for i, level := range pixels {
			got += (i + 1) * int(level)
		}
		if got != want {
			t.Errorf("%s: got %d, want %d", name, got, want)
		}
	}
}

func TestDamagedJPEGs(t *testing.T) {
	progressive, webcam := sampleNamed(t, "rare-restart-2-20.jpg"), sampleNamed(t, "rare-webcam.jpg")
	const end = "\xff\xd9"
	// edit writes over a file, some way from the start of a marker.
	edit := func(file []byte, marker byte, offset int, with string) []byte {
		file = bytes.Clone(file)
		copy(file[bytes.Index(file, []byte{0xff, marker})+offset:], with)
		return file
	}
	lastScan := bytes.LastIndex(progressive, []byte{0xff, startOfScan})
	for _, c := range []struct {
		file []byte
		want string
	}{
		{webcam[:30], "in its header: it is cut off"},
		{[]byte("\xff\xd8" + end), "it has no frame"},
		{edit(webcam, baselineFrame, 1, "\xc9"), "arithmetic-coded JPEG is not supported"},
		{edit(webcam, baselineFrame, 4, "\x0c"), "12 bits a sample is not supported"},
		{edit(webcam, baselineFrame, 5, "\x00\x00"), "it has no pixels"},
		{edit(webcam, baselineFrame, 5, "\xff\xff\xff\xff"), "pixels are over the limit"},
		{slices.Concat(edit(webcam[:300], baselineFrame, 5, "\xff\xff\x00\x01"), []byte(end)), "it is cut off"},
		{edit(webcam, baselineFrame, 11, "\x50"), "sampling factors are 5 and 0"},
		{edit(webcam, baselineFrame, 12, "\x03"), "scan 1: quantization table 3 is missing"},
		{edit(webcam, defineQuantization, 4, "\x10"), "a quantization table is damaged"},
		{edit(webcam, startOfScan, 5, "\x09"), "scan 1: it names channel 9"},
		{edit(webcam, startOfScan, 6, "\x22"), "scan 1: a Huffman table is missing"},
		{edit(webcam, startOfScan, 14, "\xff\x00\xff\x00"), "scan 1: its data is damaged"},
		{edit(webcam, startOfScan, 40, end), "scan 1: its data ends before its pixels do"},
		{edit(webcam, firstRestart, 1, "\xd1"), "scan 1: a restart marker is missing"},
		{webcam[:len(webcam)-40], "in its pixels: it is cut off"},
		{slices.Concat(webcam[:len(webcam)-40], make([]byte, 4096)), "in its pixels: it is cut off"},
		{edit(progressive, defineHuffman, 5, "\x03"), "a Huffman table is damaged"},
		{edit(progressive, startOfScan, 12, "\x40"), "scan 1: its band of coefficients is not valid"},
		{progressive[:lastScan], "in its pixels: it is cut off"},
		{slices.Concat(progressive[:len(progressive)-len(end)], progressive[lastScan:]), "scan 11: it does not follow"},
	} {
		_, _, err := Decode(bytes.NewReader(c.file), Shape{Channels: 3, Height: 2, Width: 2})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// FuzzJPEG holds our decoder to the size in the header, and to the memory that a file's length justifies.
func FuzzJPEG(f *testing.F) {
	for _, s := range samples(f) {
		if strings.HasPrefix(s.name, "rare-") {
			f.Add(s.file)
		}
	}
	f.Fuzz(func(t *testing.T, contents []byte) {
		h, err := jpegHeader(inMemory(contents))
		if err != nil || h.check(len(contents)) != nil {
			return
		}
		// A bit can stand for a block of each of four channels. That takes 192 bytes, and padding may quadruple them.
		const perByte = 8 * 4 * 192 * 4
		fuzztest.Bounded(t, perByte*len(contents), func() {
			if m, err := decodeAnyJPEG(contents); err == nil && m.Bounds().Size() != h.size {
				t.Errorf("it is %v, and its header says %v", m.Bounds().Size(), h.size)
			}
		})
	})
}

// BenchmarkJPEG reads one photo with each decoder, and fits it to a pretrained network.
func BenchmarkJPEG(b *testing.B) {
	file := photo(b, 640, 480)
	run := func(name string, decode func() (image.Image, error)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				m, err := decode()
				check(b, err)
				Shape{Channels: 3, Height: 224, Width: 224, Resize: Resize{Filter: "bicubic", Shorter: 256}}.Fit(m)
			}
		})
	}
	run("go", func() (image.Image, error) { return jpeg.Decode(bytes.NewReader(file)) })
	run("ours", func() (image.Image, error) { return decodeAnyJPEG(file) })
}
