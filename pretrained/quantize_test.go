package pretrained_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/pretrained"
)

func TestEightBitsKeepRealEmbeddings(t *testing.T) {
	const name = "sentence-transformers/all-MiniLM-L6-v2"
	hubtest.Model(t, name, func(func(string) bool) []string { return []string{"model.safetensors"} })
	texts := []string{"Yes.", "The kiln cools overnight.", "Which of the trains reaches Leeds before 9:40, and why?"}
	embed := func(opts ...pretrained.Option) [][]float32 {
		model, err := pretrained.Load(t.Context(), enginetest.Open(t, "cpu"), name, opts...)
		if err != nil {
			t.Fatal(err)
		}
		defer model.Close()
		vectors, err := model.Embed(t.Context(), texts)
		if err != nil {
			t.Fatal(err)
		}
		return vectors
	}
	got, want := embed(pretrained.Quantize(8)), embed()
	for i, text := range texts {
		var cosine float32 // of unit vectors
		for j := range want[i] {
			cosine += got[i][j] * want[i][j]
		}
		t.Log("the cosine is", cosine)
		if !(cosine > 0.995) || slices.Equal(got[i], want[i]) {
			t.Errorf("%q: the cosine is %v, and should be just under 1", text, cosine)
		}
	}
}

func TestQuantizeTakesEightOrFourBits(t *testing.T) {
	_, err := pretrained.Load(t.Context(), enginetest.Open(t, "cpu"), t.TempDir(), pretrained.Quantize(16))
	if !errors.Is(err, pretrained.ErrInput) {
		t.Errorf("got %v", err)
	}
}
