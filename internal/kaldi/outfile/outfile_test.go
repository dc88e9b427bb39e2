package outfile

import (
	"io"
	"os"
	"testing"
)

func text(path, contents string, result error) File {
	return File{path, func(w io.Writer) error {
		if _, err := io.WriteString(w, contents); err != nil {
			return err
		}
		return result
	}}
}

func TestAllOrNoneAreReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := WriteTogether(text("a", "old", nil), text("b", "old", nil)); err != nil {
		t.Fatal(err)
	}
	err := WriteTogether(text("a", "new", nil), text("b", "new", io.ErrShortWrite))
	if err == nil || err.Error() != "writing b: short write" {
		t.Errorf("got %v", err)
	}
	for _, name := range []string{"a", "b"} {
		if got, err := os.ReadFile(name); string(got) != "old" {
			t.Errorf("%s holds %q (%v)", name, got, err)
		}
	}
	if left, err := os.ReadDir("."); len(left) != 2 {
		t.Errorf("the folder holds %v (%v)", left, err)
	}
}
