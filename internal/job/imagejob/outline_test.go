package imagejob

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/kiln/kiln/data"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writePictures writes so many plain images for each line of a folder, a height, a width and a shade. They are grey,
// unless the shade is 0.
func writePictures(t *testing.T, dir string, count int, lines ...string) {
	t.Helper()
	for _, line := range lines {
		var (
			folder        string
			height, width int
			shade         byte
		)
		_, err := fmt.Sscan(line, &folder, &height, &width, &shade)
		check(t, err)
		bounds := image.Rect(0, 0, width, height)
		var m image.Image = &image.Gray{Pix: bytes.Repeat([]byte{shade}, height*width), Stride: width, Rect: bounds}
		if shade == 0 {
			m = image.NewRGBA(bounds)
		}
		var file bytes.Buffer
		check(t, png.Encode(&file, m))
		check(t, os.MkdirAll(filepath.Join(dir, folder), 0o777))
		for i := range count {
			check(t, os.WriteFile(filepath.Join(dir, folder, fmt.Sprintf("%d.png", i)), file.Bytes(), 0o666))
		}
	}
}

func TestASurveyAgreesWithOpenImages(t *testing.T) {
	cnn, _ := Lookup("cnn")
	for name, lines := range map[string][]string{
		"one size":         {"a 6 9 1", "b/deep 6 9 1", ".hidden 5 5 0"},
		"shrunk":           {"a 70 140 1", "b 70 140 0"},
		"several sizes":    {"a 6 9 1", "b 20 12 1", "c 30 30 1"},
		"sets":             {"train/a 6 6 1", "train/b 6 6 1", "test/c 9 9 0", "other 9 9 0"},
		"training":         {"training/a 6 6 1", "training/b 6 6 1", "train 9 9 0"},
		"trains and tests": {"train 6 6 1", "test 6 6 1"},
		"only a test set":  {"val/a 6 6 1", "val/b 6 6 1"},
		"arrays":           nil,
		"arrays and files": {"a 6 6 0", "b 6 6 0"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			writePictures(t, dir, 2, lines...)
			if strings.HasPrefix(name, "arrays") {
				check(t, os.WriteFile(filepath.Join(dir, "train-images-idx3-ubyte"),
					[]byte{0, 0, 8, 3, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 7}, 0o666))
				check(t, os.WriteFile(filepath.Join(dir, "train-labels-idx1-ubyte"), []byte{0, 0, 8, 1, 0, 0, 0, 1, 4},
					0o666))
			}
			for side, size := range map[int]data.Option{0: data.MaxSide(cnn.MaxSide), 10: data.ImageSize(10, 10)} {
				var want *Outline
				declines := name == "arrays and files" || name == "arrays" && side == 0
				if images, err := data.OpenImages(t.Context(), dir, size); err == nil && !declines {
					want = outlineOf(images)
				}
				if got := cnn.Survey(t.Context(), dir, side); !reflect.DeepEqual(got, want) {
					t.Errorf("for a side of %d it gives %+v, want %+v", side, got, want)
				}
			}
		})
	}
}
