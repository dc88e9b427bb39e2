package onnx_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/onnx"
)

// hubFile returns the path of a model's file, which it downloads once.
func hubFile(t *testing.T, repo, file string) string {
	cache, err := os.UserCacheDir()
	testenv.Need(t, "hub", err)
	path := filepath.Join(cache, "kiln-tests", repo, file)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	hub := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	response, err := http.Get(hub + "/" + repo + "/resolve/main/" + file)
	testenv.Need(t, "hub", err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		testenv.Need(t, "hub", fmt.Errorf("%s of %s: %s", file, repo, response.Status))
	}
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	testenv.Need(t, "hub", atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.Copy(w, response.Body)
		return err
	}))
	return path
}

var twoSentences = named{
	"input_ids":      of([]int{101, 7592, 1010, 2088, 999, 102, 101, 17417, 2078, 102, 0, 0}, 2, 6),
	"attention_mask": of([]int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0}, 2, 6),
	"token_type_ids": of(make([]int, 12), 2, 6),
}

func TestHubModels(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs whole models")
	}
	for name, c := range map[string]struct {
		repo, file string
		in         named
	}{
		"MiniLM": {"Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", twoSentences},
		"Piper": {"rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", named{
			"input":         of([]int{1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2}, 1, 15),
			"input_lengths": i64(15),
			"scales":        f32(0, 1, 0), // of the noise, the length, and the noise in the lengths
		}},
	} {
		t.Run(name, func(t *testing.T) {
			path, stem := hubFile(t, c.repo, c.file), filepath.Join(t.TempDir(), name)
			must(t, os.Symlink(path, stem+".onnx"), writeArrays(stem+".0.in", c.in))
			onRuntime(t, filepath.Dir(stem))
			want, err := runtimeResult(stem + ".0")
			must(t, err)
			model, err := onnx.Load(path)
			must(t, err)
			enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				got, err := model.Compile(eng).Run(t.Context(), c.in)
				must(t, err)
				same(t, got[model.Outputs()[0].Name], want)
			})
		})
	}
}
