package imagejob

import (
	"bytes"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/data"
)

func TestAClassThatCannotBeStoredIsRefused(t *testing.T) {
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 4, 4))); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for _, class := range []string{"tea", "caf\xe9"} {
		if err := os.Mkdir(filepath.Join(dir, class), 0o777); err != nil {
			t.Skipf("the file system takes no such name: %v", err)
		}
		if err := os.WriteFile(filepath.Join(dir, class, "0.png"), picture.Bytes(), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	images, err := data.OpenImages(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	cnn, _ := Lookup("cnn")
	if _, err := New(t.Context(), cnn, images); err == nil || !strings.Contains(err.Error(), `"caf\xe9" is not UTF-8`) {
		t.Errorf("got %v", err)
	}
}
