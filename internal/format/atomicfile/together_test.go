package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func ending(path, contents string, outcome error) File {
	return File{path, func(w io.Writer) error {
		if _, err := io.WriteString(w, contents); err != nil {
			return err
		}
		return outcome
	}}
}

func TestAllOrNoneAreReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := Replace(ending("a", "old", nil), ending("b", "old", nil)); err != nil {
		t.Fatal(err)
	}
	err := Replace(ending("a", "new", nil), ending("b", "new", io.ErrShortWrite))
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

func TestTidyRemovesOnlyThatFilesLeftovers(t *testing.T) {
	t.Chdir(t.TempDir())
	var names []string
	for _, path := range []string{"a", "b"} {
		left, err := createBeside(path)
		if err != nil || left.Close() != nil {
			t.Fatal(err)
		}
		names = append(names, filepath.Base(left.Name()))
	}
	Tidy("a")
	if left, err := os.ReadDir("."); len(left) != 1 || left[0].Name() != names[1] {
		t.Errorf("the folder holds %v (%v), want %s", left, err, names[1])
	}
}

func TestBackgroundSkipsToTheLatest(t *testing.T) {
	var b Background
	var written []int
	began, release := make(chan struct{}), make(chan struct{})
	for i := range 4 {
		if err := b.Start(func() error {
			written = append(written, i)
			if i == 0 {
				close(began)
				<-release
				return io.ErrShortWrite
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		<-began
	}
	close(release)
	if err := b.Wait(); !errors.Is(err, io.ErrShortWrite) || !slices.Equal(written, []int{0, 3}) {
		t.Errorf("wrote %v, with %v", written, err)
	}
}

func TestReplaceLeavesOtherNamesOfAFileAlone(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(os.WriteFile("target", []byte("old"), 0o444), os.Link("target", "hard"),
		os.Symlink("target", "soft"), os.Symlink("target", "stale"), os.Symlink("absent", "dangling"))
	if err != nil {
		t.Skip("no links:", err)
	}
	err = Replace(File{Path: "stale"}, File{Path: "absent"},
		ending("hard", "new", nil), ending("dangling", "new", nil), ending("soft", "new", nil))
	if err != nil {
		t.Fatal(err)
	}
	holds(t, "target", "old")
	for _, name := range []string{"hard", "soft", "dangling"} {
		holds(t, name, "new")
	}
	if left, err := os.ReadDir("."); len(left) != 4 {
		t.Errorf("the folder holds %v (%v)", left, err)
	}
}
