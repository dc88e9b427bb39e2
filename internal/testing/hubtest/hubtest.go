// Package hubtest gives tests real models from Hugging Face's hub, and a Python with its libraries to compare with.
package hubtest

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/kiln/kiln/internal/hub"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// Python returns the Python that KILN_TRANSFORMERS names. Without one the test skips, for the need "transformers".
func Python(tb testing.TB) string {
	tb.Helper()
	python := os.Getenv("KILN_TRANSFORMERS")
	if python == "" {
		testenv.Need(tb, "transformers", errors.New("KILN_TRANSFORMERS is not set: see .ci/tools.sh"))
	}
	python, err := exec.LookPath(python)
	testenv.Need(tb, "transformers", err)
	return python
}

// Model returns the folder of a model's main branch in the user's cache, which has at least the files that choose
// returns. If they cannot be had the test skips, for the need "hub".
func Model(tb testing.TB, repo string, choose func(has func(file string) bool) []string) string {
	tb.Helper()
	client, err := hub.FromEnv()
	testenv.Need(tb, "hub", err)
	snapshot, err := client.Open(tb.Context(), hub.Name{Repo: repo, Revision: "main"})
	testenv.Need(tb, "hub", err)
	testenv.Need(tb, "hub", snapshot.Fetch(tb.Context(), choose(snapshot.Has)...))
	return snapshot.Dir
}
