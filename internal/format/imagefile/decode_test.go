package imagefile

import (
	"archive/zip"
	"bytes"
	"image"
	"image/color"
	"image/png"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/image/draw"

	"github.com/kiln/kiln/internal/testing/fuzztest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// sample is a file, and a PNG of what Pillow shows for it. testdata/samples.py makes them.
type sample struct {
	name       string
	file, want []byte
	tolerance  int
}

func samples(tb testing.TB) (all []sample) {
	archive, err := zip.OpenReader("testdata/samples.zip")
	check(tb, err)
	defer archive.Close()
	for _, entry := range archive.File {
		if s := (sample{name: entry.Name}); !strings.HasSuffix(s.name, ".want") {
			s.file, err = fs.ReadFile(archive, s.name)
			check(tb, err)
			s.want, err = fs.ReadFile(archive, s.name+".want")
			check(tb, err)
			s.tolerance, err = strconv.Atoi(entry.Comment)
			check(tb, err)
			all = append(all, s)
		}
	}
	return all
}

func difference(a, b []uint8) (most int) {
	for i := range a {
		most = max(most, int(max(a[i], b[i])-min(a[i], b[i])))
	}
	return most
}

func TestPixelsArePillows(t *testing.T) {
	for _, s := range samples(t) {
		t.Run(s.name, func(t *testing.T) {
			want, err := png.Decode(bytes.NewReader(s.want))
			check(t, err)
			path := filepath.Join(t.TempDir(), "no ending")
			check(t, os.WriteFile(path, s.file, 0o666))
			whole := Shape{Channels: 3, Height: want.Bounds().Dy(), Width: want.Bounds().Dx()}
			own := Measure(path)
			if !isImage(path) || own.Height != whole.Height || own.Width != whole.Width {
				t.Errorf("it is measured as %v, want %v", own, whole)
			}
			// The shorter side cut out of the longer leaves an odd number of pixels, which shows where the cut falls.
			side := min(whole.Height, whole.Width)
			for _, shape := range []Shape{
				whole,
				{Channels: 3, Height: side, Width: side}, {Channels: 3, Height: 4, Width: 7},
				{Channels: 1, Height: 31, Width: 23},
			} {
				got, _, err := Read(path, shape)
				check(t, err)
				tolerance := s.tolerance
				if shape.Height != side && shape != whole {
					tolerance++ // scaling adds in another order, and starts from a file's 16 bits or its YCbCr
				}
				if most := difference(got, shape.Fit(want)); most > tolerance {
					t.Errorf("as %v it differs by %d levels, want at most %d", shape, most, tolerance)
				}
			}
		})
	}
}

func TestTraitsAndChannels(t *testing.T) {
	type result struct {
		Traits
		channels int
	}
	want := map[string]result{
		"turned-1-big.jpg": {Traits{}, 3}, "orientation-9.jpg": {Traits{}, 3},
		"frames.mpo":       {Traits{OtherKind: true}, 3},
		"turned-2-big.png": {Traits{Turned: true}, 3}, "turned-grey-progressive.jpg": {Traits{Turned: true}, 1},
		"alpha.png": {Traits{Transparent: true}, 3}, "turned-lossy-alpha.webp": {Traits{true, true, true}, 3},
		"mode-L.bmp": {Traits{OtherKind: true}, 1}, "mode-P.bmp": {Traits{OtherKind: true}, 3},
		"mode-1.tiff": {Traits{OtherKind: true}, 1}, "alpha-grey.tif": {Traits{false, true, true}, 1},
	}
	for _, s := range samples(t) {
		if want[s.name] == (result{}) {
			continue
		}
		path := filepath.Join(t.TempDir(), strings.ToUpper(s.name))
		check(t, os.WriteFile(path, s.file, 0o666))
		_, traits, err := Read(path, Shape{Channels: 3, Height: 5, Width: 5})
		if got := (result{traits, Measure(path).Channels}); err != nil || got != want[s.name] {
			t.Errorf("%s: got %+v and %v, want %+v", s.name, got, err, want[s.name])
		}
		delete(want, s.name)
	}
	if len(want) > 0 {
		t.Errorf("there are no samples for %v", want)
	}
}

// Stored runs depend on an opaque image's exact pixels, whatever type holds it and whatever is cut off it.
func TestWhatIsOpaqueIsOnlyScaled(t *testing.T) {
	m, middle := image.NewNRGBA64(image.Rect(0, 0, 15, 9)), image.Rect(3, 0, 12, 9)
	for i := range 81 {
		m.Set(3+i%9, i/9, color.Gray16{Y: uint16(i * i * 7919)})
	}
	want := image.NewRGBA(image.Rect(0, 0, 4, 4))
	draw.BiLinear.Scale(want, want.Rect, m, middle, draw.Src, nil)
	shape := Shape{Channels: 3, Height: 4, Width: 4}
	if got, transparent := shape.fit(m, upright); transparent || !slices.Equal(got, shape.Fit(want)) {
		t.Errorf("got %v and %v, want %v", got, transparent, shape.Fit(want))
	}
}

func TestAFileThatIsCutOffIsAnErrorOrWhole(t *testing.T) {
	shape := Shape{Channels: 3, Height: 10, Width: 19}
	for _, s := range samples(t) {
		if strings.HasPrefix(s.name, "turned") {
			continue
		}
		whole, _, err := Decode(bytes.NewReader(s.file), shape)
		check(t, err)
		for n := 0; n < len(s.file); n += 1 + n/16 {
			if got, _, err := Decode(bytes.NewReader(s.file[:n]), shape); err == nil && !slices.Equal(got, whole) {
				t.Errorf("the first %d bytes of %s give other pixels", n, s.name)
			}
		}
	}
}

func TestSharedFiles(t *testing.T) {
	for name, want := range map[string]Traits{
		"turned.jpg": {Turned: true}, "ink-on-transparent.png": {Transparent: true},
		"webp-named.jpg": {OtherKind: true},
	} {
		path := testenv.Shared(t, "faults", "images", name)
		if _, got, err := Read(path, Measure(path)); err != nil || got != want {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, want)
		}
	}
}

// FuzzDecode holds a header to a little memory, and an image to what its pixels justify.
func FuzzDecode(f *testing.F) {
	for _, s := range samples(f) {
		f.Add(s.file)
	}
	f.Fuzz(func(t *testing.T, contents []byte) {
		kind, err := inMemory(contents).format()
		if err != nil {
			return
		}
		var h header
		fuzztest.Bounded(t, 8*maxMetadata+256*len(contents), func() { h, err = kind.header(inMemory(contents)) })
		if err != nil || h.check(len(contents)) != nil || h.size.X*h.size.Y > 1<<18 {
			return
		}
		const perPixel, tables = 128, 64 << 20 // a TIFF's tiles and a WebP's codes may be far larger than the image
		fuzztest.Bounded(t, tables+perPixel*h.size.X*h.size.Y+256*len(contents), func() {
			pixels, _, err := Decode(bytes.NewReader(contents), Shape{Channels: 3, Height: 2, Width: 3})
			if err == nil && len(pixels) != 18 {
				t.Errorf("it gives %d bytes", len(pixels))
			}
		})
	})
}
