package cli

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/kiln/kiln/internal/format/checkpoint"
)

// interrupter cancels a command when it writes some words.
type interrupter struct {
	strings.Builder
	words  string
	cancel func()
}

func (w *interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.words) {
		w.cancel()
	}
	return w.Builder.Write(p)
}

func TestAnInterruptedRunSaysWhatItKept(t *testing.T) {
	files, err := txtar.ParseFile("testdata/tiny.files")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	if err := txtar.Write(files, "."); err != nil {
		t.Fatal(err)
	}
	args := strings.Fields(`train --device cpu --network nnet.proto --transform transform.nnet --learn-rate 0.3 ` +
		`--batch-size 4 --out . --overwrite
		--train ark:feats.ark --train-targets ark:ali.ark --cv ark:feats.ark --cv-targets ark:ali.ark`)
	for _, c := range [][2]string{
		{"epoch  0", "\nno model was saved\n"},
		{"epoch  2", "\nkept final.nnet: epoch 2, cv loss"},
		{"epoch  0", "the earlier final.nnet is unchanged\n"},
	} {
		checkpoint.Remove("checkpoints")
		ctx, cancel := context.WithCancel(t.Context())
		stderr := &interrupter{words: c[0], cancel: cancel}
		status := run(ctx, args, io.Discard, stderr)
		if got := stderr.String(); status != exitFailure || !strings.Contains(got, c[1]) ||
			!strings.HasSuffix(got, "kiln: interrupted\n") {
			t.Errorf("the status is %d, and want %q in:\n%s", status, c[1], got)
		}
	}
}
