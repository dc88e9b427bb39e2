package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestReadTakesOnlyWantedText(t *testing.T) {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"a.go": "a", "deep/b.go": "b", "c.txt": "c", "d_test.go": "d", "testdata/e.go": "e", "f.go": "DO NOT EDIT",
		".git/g.go": "g", "h.go": "h\x00", "i.go": "i\xff",
	} {
		files[name] = &fstest.MapFile{Data: bytes.Repeat([]byte(text), 2000)}
	}
	for goOnly, want := range map[bool]string{true: "ab", false: "abcdeD"} {
		c, err := Source{Files: files, GoOnly: goOnly}.read(t.Context(), 1<<20, func(err error) { t.Error(err) })
		if err != nil || c.files != len(want) {
			t.Fatalf("got %d files and %v, want those of %q", c.files, err, want)
		}
		for _, letter := range "abcdeDghi" {
			got := strings.ContainsRune(string(c.training)+string(c.heldOut), letter)
			if got != strings.ContainsRune(want, letter) {
				t.Errorf("GoOnly %v: the text of %c is there: %v", goOnly, letter, got)
			}
		}
	}
}

func TestReadHoldsOutWholeFilesWithinTheLimit(t *testing.T) {
	files := fstest.MapFS{}
	for i := range 60 {
		files[strconv.Itoa(i)] = &fstest.MapFile{Data: bytes.Repeat([]byte{byte('A' + i)}, 300)}
	}
	c, err := Source{Files: files}.read(t.Context(), 10000, func(err error) { t.Error(err) })
	if err != nil || len(c.training) != 9300 || len(c.heldOut) != 700 ||
		bytes.ContainsAny(c.training, string(c.heldOut)) {
		t.Errorf("got %v, %d bytes to train on, and held out %q", err, len(c.training), c.heldOut)
	}
}

func TestPrintable(t *testing.T) {
	if got := printable([]byte("a\x1b[2J\xff\té\u009b\r\n")); got != "a[2J\té\n" {
		t.Errorf("got %q", got)
	}
}

// The text is so short that the passes over it end training, however slow the machine is.
func TestRunLearns(t *testing.T) {
	if testing.Short() {
		t.Skip("it trains a model")
	}
	const line = "the quick brown fox jumps over the lazy dog\n"
	var log strings.Builder
	c := Config{
		Source: Source{Files: fstest.MapFS{"fox": {Data: bytes.Repeat([]byte(line), 100)}}}, Duration: time.Hour,
		Printf: func(format string, args ...any) { fmt.Fprintf(&log, format+"\n", args...) },
	}
	eng := enginetest.Open(t, "cpu")
	sample, err := Run(t.Context(), eng, c)
	if err != nil || strings.Count(sample, line) < 3 ||
		!regexp.MustCompile(`(?s)loss [56]\..*loss 0\.[0-2]`).MatchString(log.String()) {
		t.Errorf("got %v after\n%s\n%s", err, &log, sample)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c.Printf = func(format string, _ ...any) {
		if strings.Contains(format, "held-out loss") {
			cancel()
		}
	}
	if _, err := Run(ctx, eng, c); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v from a run that was cancelled", err)
	}
}
