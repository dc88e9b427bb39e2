package pretrained_test

import (
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/pretrained"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loadOn(t *testing.T, eng *kiln.Engine, name string, opts ...pretrained.Option) *pretrained.Model {
	t.Helper()
	m, err := pretrained.Load(t.Context(), eng, name, append(opts, pretrained.Logger(slog.New(slog.DiscardHandler)))...)
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

func load(t *testing.T, name string, opts ...pretrained.Option) *pretrained.Model {
	t.Helper()
	return loadOn(t, enginetest.Open(t, "cpu", kiln.Threads(1)), name, opts...)
}

// whole returns all the pieces of a text as one.
func whole(t *testing.T, m *pretrained.Model, prompt pretrained.Prompt, opts ...pretrained.Option) pretrained.Piece {
	t.Helper()
	var all pretrained.Piece
	for piece, err := range m.Generate(t.Context(), prompt, opts...) {
		check(t, err)
		all = pretrained.Piece{Text: all.Text + piece.Text, Tokens: append(all.Tokens, piece.Tokens...), End: piece.End}
	}
	return all
}

// near fails unless two vectors differ by at most a tolerance in each element.
func near(t *testing.T, name string, got, want []float32, tolerance float32) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s has %d elements, want %d", name, len(got), len(want))
	}
	for i := range want {
		if !(max(got[i]-want[i], want[i]-got[i]) <= tolerance) {
			t.Fatalf("%s: element %d is %v, want %v within %v", name, i, got[i], want[i], tolerance)
		}
	}
}

// randomTexts returns texts of mixed lengths, up to a number of bytes.
func randomTexts(count, longest int) (texts []string) {
	random := rand.New(rand.NewPCG(3, 4))
	for range count {
		var text strings.Builder
		for range 1 + random.IntN(1+random.IntN(longest)) {
			text.WriteByte("abcdefghij  .,XYZ"[random.IntN(17)])
		}
		texts = append(texts, text.String())
	}
	return texts
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, want one with %q", err, part)
		}
	}
}
