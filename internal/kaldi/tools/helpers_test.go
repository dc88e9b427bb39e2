package tools

import (
	"bytes"
	"context"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// TestMain puts the tool that a case uses in a pipe on PATH, as a copy of this program.
func TestMain(m *testing.M) {
	const name = "ali-to-post"
	testscript.Main(m, map[string]func(){
		name: func() { os.Exit(Run(context.Background(), name, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) },
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o666))
}

// words splits a command line that quotes with ' alone.
func words(line string) (all []string) {
	for i, part := range strings.Split(line, "'") {
		if i%2 == 1 {
			all = append(all, part)
		} else {
			all = append(all, strings.Fields(part)...)
		}
	}
	return all
}

// lockedBuffer takes the log of a tool and of the commands that it starts.
type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// run runs a tool that must succeed, and returns its log.
func run(t *testing.T, args ...string) string {
	t.Helper()
	var log lockedBuffer
	if status := Run(t.Context(), args[0], args[1:], strings.NewReader(""), io.Discard, &log); status != 0 {
		t.Fatalf("the status is %d:\n%s", status, &log.text)
	}
	return log.text.String()
}

// device runs tools on the CPU or on the GPU, in full precision.
type device string

func onEachDevice(t *testing.T, body func(t *testing.T, d device)) {
	for _, name := range []string{"cpu", "cuda"} {
		t.Run(name, func(t *testing.T) {
			enginetest.Open(t, name)
			body(t, device(name))
		})
	}
}

func (d device) run(t *testing.T, args ...string) string {
	t.Helper()
	if args[0] != "nnet-forward" && !strings.HasPrefix(args[0], "nnet-train") {
		return run(t, args...)
	}
	use := map[device]string{"cpu": "--use-gpu=no", "cuda": "--use-gpu=yes"}[d]
	line := []string{args[0], use, "--precision=fp32"}
	for _, arg := range args[1:] {
		if !strings.HasPrefix(arg, "--use-gpu") {
			line = append(line, arg)
		}
	}
	log := run(t, line...)
	_, rest, found := strings.Cut(log, "Computing on "+string(d)) // which leaves out a warning that the GPU is shared
	if !found {
		t.Fatalf("it did not run on %s:\n%s", d, log)
	}
	return rest
}

// kaldiFolder finds Kaldi by a tool that kiln does not hide.
func kaldiFolder(t *testing.T) string {
	t.Helper()
	return filepath.Dir(testenv.Program(t, "kaldi", "nnet-train-multistream-perutt"))
}

// runKaldi runs one of Kaldi's own tools, and returns its log.
func runKaldi(t *testing.T, args ...string) string {
	t.Helper()
	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), filepath.Join(kaldiFolder(t), args[0]), args[1:]...)
	cmd.Stderr = &log
	if err := cmd.Run(); err != nil {
		t.Fatalf("Kaldi's %v: %v\n%s", args, err, &log)
	}
	return log.String()
}

var (
	logPrefix = regexp.MustCompile(`(?m)^(?:LOG \(\S+\) |(WARNING )\(\S+\) )`)
	lossLine  = regexp.MustCompile(
		`(?m)^(?:WARNING .*|### After [1-9]\d* frames,|Done .* errors\.|(?:Loss .*)?AvgLoss.*|FRAME_ACCURACY.*)`)
)

// lossLines returns what the cases keep of a trainer's log.
func lossLines(log string) string {
	return strings.Join(lossLine.FindAllString(logPrefix.ReplaceAllString(log, "$1"), -1), "\n")
}

// wantSame compares texts word by word, and allows numbers the error that single precision and printing leave.
func wantSame(t *testing.T, what, got, want string) {
	t.Helper()
	split := func(text string) []string {
		return strings.Fields(strings.NewReplacer(",", " , ", "]", " ] ", "%", " % ").Replace(text))
	}
	gotWords, wantWords := split(got), split(want)
	if len(gotWords) != len(wantWords) || len(wantWords) == 0 {
		t.Fatalf("%s has %d words, want %d:\n%.2000s\nwant:\n%.2000s", what, len(gotWords), len(wantWords), got, want)
	}
	for i, word := range wantWords {
		a, notA := strconv.ParseFloat(gotWords[i], 64)
		b, notB := strconv.ParseFloat(word, 64)
		if near := notA == nil && notB == nil && math.Abs(a-b) <= 1e-5*max(1, math.Abs(b)); !near &&
			gotWords[i] != word {
			t.Fatalf("word %d of %s is %s, want %s:\n%.400s\nwant:\n%.400s", i, what, gotWords[i], word, got, want)
		}
	}
}
