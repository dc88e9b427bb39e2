package hub_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/hub"
	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The real hub, with an empty cache.
func TestSharingTheCacheWithPython(t *testing.T) {
	const repo = "sentence-transformers/all-MiniLM-L6-v2"
	python, cache := hubtest.Python(t), t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), python, append([]string{"testdata/cache.py"}, args...)...)
		cmd.Stderr = os.Stderr
		return cmd
	}
	run := func(args ...string) string {
		out, err := command(args...).Output()
		check(t, err)
		return strings.TrimSpace(string(out))
	}
	open := func(progress func(hub.Progress)) *hub.Snapshot {
		client, err := hub.FromEnv()
		check(t, err)
		client.Progress = progress
		s, err := client.Open(t.Context(), hub.Name{Repo: repo, Revision: "main"})
		testenv.Need(t, "hub", err)
		return s
	}
	noDownload := func(p hub.Progress) { t.Errorf("%s is downloaded again", p.File) }

	s := open(nil)
	check(t, s.Fetch(t.Context(), "1_Pooling/config.json", "model.safetensors"))
	for _, file := range []string{"1_Pooling/config.json", "model.safetensors"} {
		found := run("find", repo, file)
		if found != filepath.Join(s.Dir, file) {
			t.Errorf("Python finds %s at %s, and it is in %s", file, found, s.Dir)
		}
	}
	scan := run("scan")
	if scan != "2 files, warnings: []" {
		t.Errorf("Python's scan of the cache: %s", scan)
	}

	check(t, os.RemoveAll(filepath.Dir(filepath.Dir(s.Dir))))
	config := run("download", repo, "config.json")
	t.Run("offline", func(t *testing.T) {
		t.Setenv("HF_HUB_OFFLINE", "1")
		check(t, open(noDownload).Fetch(t.Context(), "config.json"))
	})
	check(t, open(noDownload).Fetch(t.Context(), "config.json"))

	// With the link gone and Python holding the blob's lock, we wait, and then link Python's blob.
	blob, err := os.Readlink(config)
	check(t, err)
	check(t, os.Remove(config))
	locks := filepath.Join(cache, ".locks", "models--"+strings.ReplaceAll(repo, "/", "--"))
	holder := command("lock", filepath.Join(locks, filepath.Base(blob)+".lock"))
	release, err := holder.StdinPipe()
	check(t, err)
	out, err := holder.StdoutPipe()
	check(t, err)
	check(t, holder.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	check(t, err)
	var reports []hub.Progress
	check(t, open(func(p hub.Progress) {
		reports = append(reports, p)
		_ = release.Close()
	}).Fetch(t.Context(), "config.json"))
	if len(reports) != 2 || !reports[0].Waiting {
		t.Fatalf("want a wait and its end, and got %+v", reports)
	}
	check(t, holder.Wait())
}
