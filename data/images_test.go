package data_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// describe gives the shape, and then each image's label, class, and first and last byte.
func describe(tb testing.TB, m *data.Images) string {
	tb.Helper()
	text := fmt.Sprint(m.Shape())
	for example, err := range m.Open(tb.Context(), data.Epoch{}) {
		check(tb, err)
		pixels, err := kiln.Data[uint8](example[0])
		check(tb, err)
		label, err := kiln.Data[int](example[1])
		check(tb, err)
		text += fmt.Sprintf(", %d:%s %d..%d", label[0], m.Classes()[label[0]], pixels[0], pixels[len(pixels)-1])
	}
	return text
}

func options(opts ...data.Option) []data.Option { return opts }

var (
	mnist = files{
		"train-images-idx3-ubyte.gz": zipped(idx(8, []uint32{2, 1, 2}, 1, 2, 3, 4)),
		"train-labels-idx1-ubyte.gz": zipped(idx(8, []uint32{2}, 2, 0)),
		"t10k-images.idx3-ubyte":     idx(8, []uint32{1, 1, 2}, 5, 5), "t10k-labels.idx1-ubyte": idx(8, []uint32{1}, 1),
	}
	cifar10 = files{
		"cifar-10-batches-bin/data_batch_1.bin": record(1), "cifar-10-batches-bin/data_batch_2.bin": record(9),
		"cifar-10-batches-bin/test_batch.bin":   record(2),
		"cifar-10-batches-bin/batches.meta.txt": []byte("a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n\n"),
	}
	pets = files{
		"train/dog/1.PNG": greyPNG(4, 4, 1), "train/cat/old/2.png": greyPNG(4, 4, 2), "train/cat/notes.txt": nil,
		"train/cat/._2.png": nil, "train/.cache/3.png": nil, "val/dog/4.jpeg": asJPEG(filled(4, 4, color.Gray{Y: 4})),
	}
	mixed = files{
		"train/1.png": greyPNG(300, 400, 1), "bus/2.png": greyPNG(6, 9, 2),
		"bus/3.png": asPNG(filled(3, 3, color.NRGBA{3, 4, 5, 255})),
	}
)

func TestLayouts(t *testing.T) {
	for name, c := range map[string]struct {
		files files
		opts  []data.Option
		want  string
	}{
		"IDX":           {mnist, nil, "1 1 2, 2:2 1..2, 0:0 3..4"},
		"IDX test":      {mnist, options(data.TestSet()), "1 1 2, 1:1 5..5"},
		"IDX fitted":    {mnist, options(data.TestSet(), data.Channels(3), data.ImageSize(4, 5)), "3 4 5, 1:1 5..5"},
		"IDX in words":  {mnist, options(data.TestSet(), data.Classes("x", "y", "z")), "1 1 2, 1:y 5..5"},
		"IDX in digits": {mnist, options(data.TestSet(), data.Classes("0", "10", "1")), "1 1 2, 2:1 5..5"},
		"CIFAR-10":      {cifar10, nil, "3 32 32, 1:b 10..30, 9:j 10..30"},
		"CIFAR-10 test": {cifar10, options(data.TestSet(), data.MaxSide(8)), "3 8 8, 2:c 10..30"},
		"CIFAR-100": {
			files{"train.bin": slices.Concat(record(3, 99), record(4, 0))}, nil, "3 32 32, 99:99 10..30, 0:0 10..30",
		},
		"NumPy, channels first": {files{
			"train_images.npy": npy("|u1", "False", "(1, 3, 1, 2)", 1, 2, 3, 4, 5, 6),
			"train_labels.npy": npy("|u1", "False", "(1, 1)", 1),
		}, nil, "3 1 2, 1:1 1..6"},
		"NumPy, channels last": {files{
			"X_train.npy": npy("|u1", "False", "(1, 1, 2, 3)", 255, 0, 0, 0, 0, 255),
			"y_train.npy": npy("|u1", "False", "(1,)", 0),
		}, options(data.Channels(1)), "1 1 2, 0:0 76..29"},
		"folders":          {pets, nil, "1 4 4, 0:cat 2..2, 1:dog 1..1"},
		"folders, on disk": {pets, options(data.CacheLimit(16), data.ImageSize(2, 8)), "1 2 8, 0:cat 2..2, 1:dog 1..1"},
		"folders, test":    {pets, options(data.TestSet(), data.Classes("cat", "dog")), "1 4 4, 1:dog 4..4"},
		"several sizes":    {mixed, nil, "3 6 6, 0:bus 2..2, 0:bus 3..5, 1:train 1..1"},
		"large":            {files{"a/1.png": greyPNG(448, 100, 1)}, nil, "1 50 224, 0:a 1..1"},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := data.OpenImages(t.Context(), c.files.write(t), c.opts...)
			check(t, err)
			if got := describe(t, m); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestLayoutFailures(t *testing.T) {
	const images, labels = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
	one := idx(8, []uint32{1, 1, 1}, 0)
	for _, c := range []struct {
		files files
		opts  []data.Option
		want  string
	}{
		{files{"1.png": greyPNG(1, 1, 0)}, nil, "no images in a known layout"},
		{files{images: one}, nil, labels},
		{files{images: one, "digits-" + images: one}, nil, "it has both"},
		{
			files{images: one, labels: idx(8, []uint32{2}, 0, 0)}, nil,
			labels + ": its shape is [2], but " + images + " has 1 images",
		},
		{files{images: one, labels: idx(9, []uint32{1}, 255)}, nil, labels + ": label 0 is -1"},
		{files{images: idx(8, []uint32{0, 1, 1}), labels: idx(8, []uint32{0})}, nil, "no images that can be read"},
		{files{images: idx(8, []uint32{1 << 31, 0, 1})}, nil, "height and width are from 1"},
		{files{"x_train.npy": npy("<f2", "False", "(1, 1, 1)", 0, 0)}, nil, "x_train.npy: its elements are f16"},
		{files{"data_batch_1.bin": record(10)}, nil, "data_batch_1.bin: image 0 has label 10"},
		{files{"data_batch_1.bin": append(record(1), 1)}, nil, "data_batch_1.bin: byte 3074: it is cut off in image 1"},
		{
			files{"data_batch_1.bin": record(1), "batches.meta.txt": []byte("a\n")}, nil,
			"must name 10 different classes",
		},
		{files{"test_batch.bin": record(1)}, nil, "no training files"},
		{mixed, options(data.TestSet()), data.ErrNoTestSet.Error()},
		{pets, options(data.Classes("cat")), `its class "dog" is not one of the 1`},
		{mnist, options(data.Classes("x", "y")), `its class "2" is not one of the 2`},
		{pets, options(data.Classes("cat", "cat")), "given twice"},
		{pets, options(data.ImageSize(0, 1)), "ImageSize"},
		{pets, options(data.ImageSize(1, 1), data.MaxSide(1)), "not both"},
		{pets, options(data.Stride(1)), "OpenImages has no option Stride"},
	} {
		_, err := data.OpenImages(t.Context(), c.files.write(t), c.opts...)
		wantError(t, err, c.want)
	}
}

func TestBrokenImages(t *testing.T) {
	good := greyPNG(4, 4, 1)
	dir := files{"a/1.png": good[:len(good)-20], "a/2.png": good, "b/3.jpg": []byte("text")}.write(t)
	_, err := data.OpenImages(t.Context(), dir)
	wantError(t, err, "a/1.png: in its pixels: ")
	if !errors.Is(err, data.ErrBrokenImage) {
		t.Errorf("%v is not ErrBrokenImage", err)
	}
	var skipped []error
	m, err := data.OpenImages(t.Context(), dir, data.SkipBroken(func(err error) { skipped = append(skipped, err) }),
		data.CacheLimit(0))
	check(t, err)
	if got := describe(t, m); got != "1 4 4, 0:a 1..1" || len(skipped) != 2 {
		t.Fatalf("got %q, and skipped %v", got, skipped)
	}
	wantError(t, skipped[1], "b/3.jpg: it is not a PNG, JPEG")

	check(t, os.Remove(filepath.Join(dir, "a", "2.png")))
	_, err = read(t.Context(), m, data.Epoch{})
	wantError(t, err, "a/2.png")
}

func TestLinksInACircle(t *testing.T) {
	dir := files{"a/1.png": greyPNG(1, 1, 1)}.write(t)
	if err := os.Symlink(filepath.Join(dir, "a"), filepath.Join(dir, "a", "again")); err != nil {
		t.Skip(err)
	}
	check(t, os.Symlink("a", filepath.Join(dir, "b")))
	m, err := data.OpenImages(t.Context(), dir)
	check(t, err)
	if got := describe(t, m); got != "1 1 1, 0:a 1..1, 1:b 1..1" {
		t.Errorf("got %q", got)
	}
}

func TestOpenImagesCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, f := range []files{mnist, cifar10, pets} {
		if _, err := data.OpenImages(ctx, f.write(t)); !errors.Is(err, context.Canceled) {
			t.Errorf("got the error %v", err)
		}
	}
}

func TestSplit(t *testing.T) {
	pixels, labels := make([]byte, 100), make([]byte, 100)
	for i := range pixels {
		pixels[i], labels[i] = byte(i), byte(i/80)
	}
	m, err := data.OpenImages(t.Context(), files{
		"train-images-idx3-ubyte": idx(8, []uint32{100, 1, 1}, pixels...),
		"train-labels-idx1-ubyte": idx(8, []uint32{100}, labels...),
	}.write(t))
	check(t, err)
	rest, held, err := m.Split(10)
	check(t, err)
	if text := describe(t, held); strings.Count(text, "0:0") != 8 || strings.Count(text, "1:1") != 2 {
		t.Errorf("the classes are not 8 to 2: %s", text)
	}
	kept, err := read(t.Context(), data.Shuffle(rest), data.Epoch{})
	check(t, err)
	out, err := read(t.Context(), held, data.Epoch{})
	check(t, err)
	if all := slices.Concat(append(kept, out...)...); slices.IsSorted(all[:90]) ||
		!slices.Equal(slices.Sorted(slices.Values(all)), upTo(100)) {
		t.Errorf("the parts are %v and %v", kept, out)
	}
	_, _, err = m.Split(100)
	wantError(t, err, "cannot hold out 100 of 100")
}

func BenchmarkImageBatches(b *testing.B) {
	const n = 60_000
	m, err := data.OpenImages(b.Context(), files{
		"train-images-idx3-ubyte": idx(8, []uint32{n, 28, 28}, make([]byte, n*28*28)...),
		"train-labels-idx1-ubyte": idx(8, []uint32{n}, make([]byte, n)...),
	}.write(b))
	check(b, err)
	for b.Loop() {
		for _, err := range data.Batch(data.Shuffle(m), 128).Open(b.Context(), data.Epoch{}) {
			check(b, err)
		}
	}
	b.ReportMetric(n*float64(b.N)/b.Elapsed().Seconds(), "images/s")
}

// turned returns a JPEG that is stored 8 wide and 4 high, and shown a quarter turn round.
func turned(level uint8) []byte {
	const exif = "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08" +
		"\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x00\x00\x00\x00"
	return slices.Insert(asJPEG(filled(8, 4, color.Gray{Y: level})), 2, []byte(exif)...)
}

func TestFilesAreKnownByContentAndTheRestNamed(t *testing.T) {
	var asBMP, asTIFF bytes.Buffer
	check(t, bmp.Encode(&asBMP, filled(4, 8, color.Gray{Y: 1})))
	check(t, tiff.Encode(&asTIFF, filled(4, 8, color.Gray{Y: 2}), nil))
	const heic = "\x00\x00\x00\x18ftypheic"
	dir := files{
		"a/1.BMP": asBMP.Bytes(), "a/2.jpg": asTIFF.Bytes(), "a/3": greyPNG(4, 8, 3), "a/.DS_Store": nil,
		"a/notes.txt": []byte("BMW, Mercedes and Audi"), "a/raw.NEF": asTIFF.Bytes(),
		"b/4.jfif": turned(4), "b/5.png": asPNG(filled(4, 8, color.NRGBA{})), "b/6.JPEG": turned(6),
		"c/7.heic": []byte(heic), "8.png": greyPNG(1, 1, 8),
	}.write(t)
	m, err := data.OpenImages(t.Context(), dir)
	check(t, err)
	if got := describe(t, m); got != "3 8 4, 0:a 1..1, 0:a 2..2, 0:a 3..3, 1:b 4..4, 1:b 255..255, 1:b 6..6" {
		t.Errorf("got %q", got)
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	want := data.FileReport{
		Unknown:    []string{in("a/notes.txt"), in("a/raw.NEF"), in("c/7.heic")},
		Unlabelled: []string{in("8.png")}, EmptyFolders: []string{in("c")}, Turned: 2, Transparent: 1, OtherKinds: 4,
	}
	rest, held, err := m.Split(2)
	check(t, err)
	for _, part := range []*data.Images{m, rest, held} {
		if diff := cmp.Diff(want, part.Files()); diff != "" {
			t.Error(diff)
		}
	}

	const unknown = "(files that are not PNG, JPEG, WebP, GIF, BMP or TIFF: 1, such as "
	_, err = data.OpenImages(t.Context(), files{"a/1.heic": []byte(heic)}.write(t))
	wantError(t, err, "a folder of images for each class "+unknown)
	dir = files{"train/a/1.png": greyPNG(1, 1, 1), "test/a/1.heic": []byte(heic)}.write(t)
	_, err = data.OpenImages(t.Context(), dir, data.TestSet())
	wantError(t, err, data.ErrNoTestSet.Error()+" "+unknown)
	_, err = data.OpenImages(t.Context(), files{"a/1.webp": []byte("RIFF")}.write(t))
	wantError(t, err, "broken image")
}
