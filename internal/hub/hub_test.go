package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const weightsFile = "model.safetensors"

func TestFetch(t *testing.T) {
	f := startHub(t)
	s := open(t, model)
	same(t, "files", strings.Join(s.Files(), ","), "1_Pooling/a b#.json,config.json,empty,model.safetensors")
	last := map[string]Progress{}
	s.client.Progress = func(p Progress) { last[p.File] = p }
	check(t, s.Fetch(t.Context(), weightsFile, "1_Pooling/a b#.json", "empty", weightsFile))

	folder := filepath.Join(f.cache, "models--owner--model")
	same(t, "folder", s.Dir, filepath.Join(folder, "snapshots", commit1))
	same(t, "ref", read(t, folder, "refs", "main"), commit1)
	same(t, "blob", read(t, folder, "blobs", largeHash(weights)), weights)
	same(t, "lock", read(t, f.cache, ".locks", "models--owner--model", largeHash(weights)+".lock"), "")
	same(t, "weights", read(t, s.Dir, weightsFile), weights)
	same(t, "pooling", read(t, s.Dir, "1_Pooling", "a b#.json"), "pooling")
	same(t, "empty", read(t, s.Dir, "empty"), "")
	same(t, "progress", last[weightsFile], Progress{File: weightsFile, Done: 100_000, Size: 100_000})
	if runtime.GOOS != "windows" {
		target, _ := os.Readlink(filepath.Join(s.Dir, weightsFile))
		same(t, "link", target, "../../blobs/"+largeHash(weights))
	}
	for _, r := range f.take() {
		if strings.HasSuffix(r.path, "config.json") {
			t.Errorf("%v, which was not asked for", r)
		}
	}

	for _, file := range []string{"nothing", "../out", "..", ""} {
		same(t, file+" is missing", errors.Is(s.Fetch(t.Context(), file), fs.ErrNotExist), true)
	}
	fetched(t, open(t, model), weightsFile)
	same(t, "requests for a cached model", len(f.take()), 1)
	fetched(t, open(t, Name{model.Repo, commit1}), weightsFile)
	same(t, "requests for a cached commit", len(f.take()), 0)
}

func TestRevisions(t *testing.T) {
	f := startHub(t)
	old := open(t, model)
	fetched(t, old, weightsFile)
	f.head = commit2
	f.take()
	same(t, "a snapshot's file after the branch moved", fetched(t, old, "config.json"), "{}")

	s := open(t, Name{model.Repo, "refs/pr/1"})
	same(t, "config", fetched(t, s, "config.json"), "{2}")
	same(t, "weights", fetched(t, s, weightsFile), weights)
	same(t, "downloads of unchanged weights", f.storeRanges(), "[]")
	same(t, "ref", read(t, s.cache.path("refs", "refs/pr/1")), commit2)

	_, err := s.client.Open(t.Context(), Name{model.Repo, "v9"})
	wantError(t, err, "owner/model@v9", "no such branch")
	_, err = s.client.Open(t.Context(), Name{model.Repo, "../../x"})
	wantError(t, err, "owner/name[@revision]")
}

func TestTheTokenGoesToTheHubAlone(t *testing.T) {
	f := startHub(t)
	t.Setenv("HF_TOKEN", "hf_abc\n")
	fetched(t, open(t, model), weightsFile)
	requests := f.take()
	for _, r := range requests {
		same(t, fmt.Sprint(r), r.authorization, map[bool]string{false: "Bearer hf_abc"}[r.toStore])
	}
	same(t, "the store was asked", slices.ContainsFunc(requests, func(r request) bool { return r.toStore }), true)
}

func TestBreaksAreContinued(t *testing.T) {
	t.Run("more of them than there are tries", func(t *testing.T) {
		f := startHub(t)
		f.onStore(100, func(w http.ResponseWriter, r *http.Request) { sendPart(w, r, 15_000) })
		same(t, "weights", fetched(t, open(t, model), weightsFile), weights)
		same(t, "ranges", f.storeRanges(),
			`["" "bytes=15000-" "bytes=30000-" "bytes=45000-" "bytes=60000-" "bytes=75000-" "bytes=90000-"]`)
	})
	t.Run("a stall", func(t *testing.T) {
		f := startHub(t)
		f.onStore(1, func(w http.ResponseWriter, r *http.Request) { sendPart(w, r, 10); <-r.Context().Done() })
		s := open(t, model)
		s.client.stallTimeout = 300 * time.Millisecond
		same(t, "weights", fetched(t, s, weightsFile), weights)
	})
	t.Run("in another process", func(t *testing.T) {
		f := startHub(t)
		f.onStore(1, func(w http.ResponseWriter, r *http.Request) { sendPart(w, r, 500); <-r.Context().Done() })
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		s := open(t, model)
		s.client.Progress = func(p Progress) {
			if p.Done == 500 {
				cancel()
			}
		}
		same(t, "cancelled", errors.Is(s.Fetch(ctx, weightsFile), context.Canceled), true)
		same(t, "part of a file is there", exists(filepath.Join(s.Dir, weightsFile)), false)
		same(t, "weights", fetched(t, open(t, model), weightsFile), weights)
		same(t, "ranges", f.storeRanges(), `["" "bytes=500-"]`)
	})
}

func TestWhatAnEarlierTryLeft(t *testing.T) {
	for name, c := range map[string]struct {
		left, ranges string
		answer       http.HandlerFunc
	}{
		"damaged":  {left: "wrong", ranges: `["bytes=5-" ""]`},
		"whole":    {left: weights, ranges: `[]`},
		"too long": {left: weights + "x", ranges: `[""]`},
		"with a store that ignores ranges": {weights[:5], `["bytes=5-"]`,
			func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, weights) }},
	} {
		t.Run(name, func(t *testing.T) {
			f := startHub(t)
			if c.answer != nil {
				f.onStore(1, c.answer)
			}
			s := open(t, model)
			check(t, update(s.cache.blob(largeHash(weights))+".incomplete", []byte(c.left)))
			same(t, "weights", fetched(t, s, weightsFile), weights)
			same(t, "ranges", f.storeRanges(), c.ranges)
		})
	}
}

func TestWrongContentsAreDiscarded(t *testing.T) {
	for _, c := range []struct{ file, sent string }{
		{weightsFile, weights[1:] + "x"}, {weightsFile, weights + "x"}, {"config.json", "[]"},
	} {
		f := startHub(t)
		s := open(t, model)
		f.onRequest(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodGet {
				fmt.Fprint(w, c.sent)
			}
			return r.Method == http.MethodGet
		})
		wantError(t, s.Fetch(t.Context(), c.file), "owner/model: "+c.file, "hash")
		blobs, err := os.ReadDir(s.cache.path("blobs"))
		check(t, err)
		same(t, "blobs", len(blobs), 0)
		same(t, "a ref", exists(s.cache.path("refs", "main")), false)
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, want string
		is         error
		requests   int
	}{
		{401, "", "if the model is private set HF_TOKEN", fs.ErrPermission, 1},
		{403, "GatedRepo", "accept its terms", fs.ErrPermission, 1},
		{404, "RepoNotFound", "check the name", fs.ErrNotExist, 1},
		{429, "", "429 Too Many Requests", nil, maxTries},
		{503, "", "503 Service Unavailable", nil, maxTries},
		{200, "", "check HF_ENDPOINT", nil, 1},
	} {
		f := startHub(t)
		f.onRequest(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Error-Code", c.code)
			w.WriteHeader(c.status)
			return true
		})
		_, err := newClient(t).Open(t.Context(), model)
		wantError(t, err, "owner/model: ", c.want)
		same(t, c.want+": kind", c.is == nil || errors.Is(err, c.is), true)
		same(t, c.want+": requests", len(f.take()), c.requests)
		same(t, c.want+": something was written", exists(f.cache), false)
	}
}

func TestAHashIsNeeded(t *testing.T) {
	f := startHub(t)
	s := open(t, model)
	f.onRequest(func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("ETag", `"../../elsewhere"`)
		return true
	})
	wantError(t, s.Fetch(t.Context(), "config.json"), "no hash")
}

func TestErrorsKeepSecrets(t *testing.T) {
	f := startHub(t)
	t.Setenv("HF_TOKEN", "secret")
	f.onStore(100, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	err := open(t, model).Fetch(t.Context(), weightsFile)
	wantError(t, err, "connection")
	same(t, err.Error(), strings.Contains(err.Error(), "secret"), false)

	t.Setenv("HF_TOKEN", "Bearer secret")
	_, err = FromEnv()
	wantError(t, err, "HF_TOKEN")
	same(t, err.Error(), strings.Contains(err.Error(), "secret"), false)
}

func TestOffline(t *testing.T) {
	f := startHub(t)
	fetched(t, open(t, model), "config.json")
	f.take()
	t.Setenv("HF_HUB_OFFLINE", "TRUE")

	s := open(t, model)
	same(t, "config", fetched(t, s, "config.json"), "{}")
	same(t, "the model has weights", s.Has(weightsFile), true)
	err := s.Fetch(t.Context(), weightsFile)
	wantError(t, err, "HF_HUB_OFFLINE", weightsFile)
	same(t, "kind", errors.Is(err, fs.ErrNotExist), true)
	_, err = s.client.Open(t.Context(), Name{"owner/other", "main"})
	wantError(t, err, "HF_HUB_OFFLINE", "owner/other")

	check(t, os.RemoveAll(s.cache.path("listings"))) // as Python leaves it
	same(t, "files", strings.Join(open(t, model).Files(), ","), "config.json")
	same(t, "requests", len(f.take()), 0)
}

func TestTheCacheServesWhenTheHubFails(t *testing.T) {
	f := startHub(t)
	fetched(t, open(t, model), "config.json")
	f.onRequest(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
	c := newClient(t)
	c.answerTimeout = 10 * time.Millisecond
	s, err := c.Open(t.Context(), model)
	check(t, err)
	wantError(t, s.Stale, "HF_HUB_ETAG_TIMEOUT")
	same(t, "config", fetched(t, s, "config.json"), "{}")
}

func TestADeletedBlobIsFetchedAgain(t *testing.T) {
	startHub(t)
	s := open(t, model)
	fetched(t, s, weightsFile)
	check(t, os.Remove(s.cache.blob(largeHash(weights))))
	same(t, "weights", fetched(t, open(t, model), weightsFile), weights)
}

func TestWithoutSymbolicLinks(t *testing.T) {
	startHub(t)
	t.Setenv("HF_HUB_DISABLE_SYMLINKS", "1")
	s := open(t, model)
	same(t, "weights", fetched(t, s, weightsFile), weights)
	info, err := os.Lstat(filepath.Join(s.Dir, weightsFile))
	check(t, err)
	same(t, "a plain file", info.Mode().IsRegular(), true)
}

func TestManyClientsDownloadOnce(t *testing.T) {
	const clients = 4
	f := startHub(t)
	var waiting, group sync.WaitGroup
	waiting.Add(clients - 1)
	f.onStore(1, func(w http.ResponseWriter, _ *http.Request) { waiting.Wait(); fmt.Fprint(w, weights) })
	for range clients {
		s := open(t, model)
		var last Progress
		s.client.Progress = func(p Progress) {
			last = p
			if p.Waiting {
				waiting.Done()
			}
		}
		group.Go(func() {
			same(t, "error", s.Fetch(t.Context(), weightsFile), nil)
			same(t, "progress", last, Progress{File: weightsFile, Done: 100_000, Size: 100_000})
		})
	}
	group.Wait()
	same(t, "downloads", f.storeRanges(), `[""]`)
}

func TestVariables(t *testing.T) {
	clearEnv(t)
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("XDG_CACHE_HOME", "")
	check(t, update(filepath.Join(home, "hf", "token"), []byte("saved\r\n")))
	for _, c := range []struct{ name, value, cache, token string }{ // Each adds to those before it.
		{"HF_HUB_ETAG_TIMEOUT", "99999999999", ".cache/huggingface/hub", ""},
		{"XDG_CACHE_HOME", filepath.Join(home, "xdg"), "xdg/huggingface/hub", ""},
		{"HF_HOME", "~/hf", "hf/hub", "saved"},
		{"HF_HUB_CACHE", "$HOME/models", "models", "saved"},
		{"HF_TOKEN", "given", "models", "given"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", "models", ""},
	} {
		t.Setenv(c.name, c.value)
		client := newClient(t)
		same(t, c.name+": cache", client.cache, filepath.Join(home, c.cache))
		same(t, c.name+": token", client.token, c.token)
		same(t, c.name+": timeout", client.answerTimeout, 24*time.Hour)
	}
	t.Setenv("HF_ENDPOINT", "mirror.example")
	_, err := FromEnv()
	wantError(t, err, "HF_ENDPOINT")
}
