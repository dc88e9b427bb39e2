package kio

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestParseNames(t *testing.T) {
	for text, want := range map[string]Name{
		"-":                  {Kind: Standard},
		"gunzip -c a.gz | ":  {Kind: Command, Path: "gunzip -c a.gz"},
		"cat a |[1:2]":       {Kind: Command, Path: "cat a", Range: Range{Rows: Span{1, 3}}},
		"my data/a.ark:12":   {Path: "my data/a.ark", Offset: 12},
		`C:\a.ark:12[:,0:0]`: {Path: `C:\a.ark`, Offset: 12, Range: Range{Cols: Span{0, 1}}},
		"take[2]":            {Path: "take[2]"},
		"12:30.ark":          {Path: "12:30.ark"},
	} {
		if got, err := ParseInput(text); err != nil || got != want {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"| cat": "to write to", "ark,t:a": `leave out "ark,t:"`, "a[3:2]": "the range [3:2]", "a[0:1,]": "the range",
	} {
		_, err := ParseInput(text)
		wantError(t, err, want)
	}
	for text, want := range map[string]string{"cat |": "to read from", "scp:a": "names a table"} {
		_, err := ParseOutput(text)
		wantError(t, err, want)
	}
}

func TestRanges(t *testing.T) {
	read := func(name string) (Matrix, error) {
		return ReadFile(t.Context(), name, Matrices, Env{Stdin: strings.NewReader("[ 1 2; 3 4; 5 6 ]")})
	}
	for name, want := range map[string]Matrix{
		"-[1:1]": {1, 2, []float32{3, 4}}, "-[1:5,1:1]": {2, 1, []float32{4, 6}},
	} {
		if got, err := read(name); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	for name, want := range map[string]string{
		"-[1:6]": "[1:6] does not fit 3 rows", "-[3:3]": "does not fit", "-[:,0:2]": "2 columns",
	} {
		_, err := read(name)
		wantError(t, err, want)
	}
	got, err := ReadFile(t.Context(), "-[1:2]", Posteriors, Env{
		Stdin: strings.NewReader("[ 1 1 ] [ ] [ 2 1 3 1 ] [ 4 1 ]"),
	})
	if want := (Posterior{[]Pair{{2, 1}, {3, 1}}, []int{0, 2}}); err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestUTF16(t *testing.T) {
	const want = "ü𝄞 1\r\n"
	var little, big []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + want)) {
		little, big = append(little, byte(unit), byte(unit>>8)), append(big, byte(unit>>8), byte(unit))
	}
	for _, data := range [][]byte{little, big} {
		r, err := Decode(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(r); err != nil || string(got) != want {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestCommands(t *testing.T) {
	testenv.Program(t, "shell", "bash")
	t.Chdir(t.TempDir())
	want := []float32{1, 2}
	if err := WriteFile(t.Context(), "| gzip > v.gz", Vectors, &want, true, Env{}); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"v.gz", "gunzip -c v.gz |", "cat v.gz |", "yes '[ 1 2 ]' | head -n 1 |"} {
		if got, err := ReadFile(t.Context(), name, Vectors, Env{}); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	zipped, _ := os.ReadFile("v.gz")
	if err := os.WriteFile("cut.gz", zipped[:len(zipped)-2], 0o666); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"cat v.gz; echo no disk >&2; exit 3 |": "the command failed (exit status 3): no disk",
		"(cat v.gz; exit 4) | gunzip |":        "exit status 4",
		"echo '[ 1'; exit 5 |":                 "exit status 5",
		"cat v.gz | |":                         "is empty",
		"cat v.gz | gunzip":                    `end it with "|"`,
		"cut.gz":                               "cut.gz: gzip: the data is cut off",
		"v.gz:999":                             "beyond the file's",
		".":                                    "a folder",
	} {
		_, err := ReadFile(t.Context(), name, Vectors, Env{})
		wantError(t, err, want)
	}
	long := make([]float32, 1<<18)
	wantError(t, WriteFile(t.Context(), "| cat > out; exit 6", Vectors, &long, true, Env{}), "exit status 6")
	wantError(t, WriteFile(t.Context(), "| true", Vectors, &long, true, Env{}), "before reading all of its input")
}

func TestCancelStopsACommand(t *testing.T) {
	testenv.Program(t, "shell", "bash")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	in, err := Open(ctx, Name{Kind: Command, Path: "echo go; exec sleep 600"}, Env{})
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	go cancel()
	if _, err := io.ReadAll(in); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
