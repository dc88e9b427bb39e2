package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	model            = Name{"owner/model", "main"}
	commit1, commit2 = strings.Repeat("1", 40), strings.Repeat("2", 40)
	weights          = strings.Repeat("0123456789", 10_000)
)

// A fakeHub answers as the hub does: it serves small files itself, and redirects to a store for weights.
type fakeHub struct {
	hub, store *httptest.Server
	cache      string

	mu       sync.Mutex
	head     string                       // the commit of every branch
	commits  map[string]map[string]string // their files
	requests []request
	// interfere, if set, sees each request first, and says whether it has answered.
	interfere func(w http.ResponseWriter, r *http.Request) bool
}

type request struct {
	method, path, ranged, authorization string
	toStore                             bool
}

func clearEnv(t *testing.T) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
}

func startHub(t *testing.T) *fakeHub {
	f := &fakeHub{head: commit1, commits: map[string]map[string]string{
		commit1: {"config.json": "{}", "model.safetensors": weights, "1_Pooling/a b#.json": "pooling",
			"empty": "", "../out": "x"},
		commit2: {"config.json": "{2}", "model.safetensors": weights},
	}}
	f.hub, f.store = httptest.NewServer(f.handler(false)), httptest.NewServer(f.handler(true))
	t.Cleanup(f.hub.Close)
	t.Cleanup(f.store.Close)
	clearEnv(t)
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_ENDPOINT", f.hub.URL+"/")
	f.cache = filepath.Join(os.Getenv("HF_HOME"), "hub")
	return f
}

func largeHash(contents string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(contents))) }

func (f *fakeHub) handler(store bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/owner/model/revision/{revision}", func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		commit := r.PathValue("revision")
		if commit == "main" || commit == "refs/pr/1" {
			commit = f.head
		}
		if f.commits[commit] == nil {
			w.Header().Set("X-Error-Code", "RevisionNotFound")
			w.WriteHeader(http.StatusNotFound)
			return
		}
		var siblings []map[string]string
		for file := range f.commits[commit] {
			siblings = append(siblings, map[string]string{"rfilename": file})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit, "siblings": siblings})
	})
	mux.HandleFunc("/owner/model/resolve/{commit}/{file...}", func(w http.ResponseWriter, r *http.Request) {
		contents := f.commits[r.PathValue("commit")][r.PathValue("file")]
		large := strings.HasSuffix(r.URL.Path, ".safetensors")
		w.Header().Set("X-Repo-Commit", r.PathValue("commit"))
		switch {
		case large && !store:
			w.Header().Set(linkedHash, `"`+largeHash(contents)+`"`)
			w.Header().Set(linkedSize, fmt.Sprint(len(contents)))
			http.Redirect(w, r, f.store.URL+r.URL.Path+"?signature=secret", http.StatusFound)
			return
		case large:
			w.Header().Set("ETag", `"the store's own"`)
		default:
			hash := sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(contents), contents))
			w.Header().Set("ETag", fmt.Sprintf(`W/"%x"`, hash))
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader([]byte(contents)))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		f.requests = append(f.requests, request{r.Method, r.URL.Path, r.Header.Get("Range"),
			r.Header.Get("Authorization"), store})
		interfere := f.interfere
		f.mu.Unlock()
		if interfere == nil || !interfere(w, r) {
			mux.ServeHTTP(w, r)
		}
	})
}

// onRequest sets interfere, and onStore does for the first n requests to the store alone.
func (f *fakeHub) onRequest(interfere func(w http.ResponseWriter, r *http.Request) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.interfere = interfere
}

func (f *fakeHub) onStore(n int, answer http.HandlerFunc) {
	left := make(chan struct{}, n)
	f.onRequest(func(w http.ResponseWriter, r *http.Request) bool {
		if "http://"+r.Host != f.store.URL || len(left) == n {
			return false
		}
		left <- struct{}{}
		answer(w, r)
		return true
	})
}

// take returns the requests since it was last called.
func (f *fakeHub) take() (requests []request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	requests, f.requests = f.requests, nil
	return requests
}

// storeRanges returns the Range header of each of those that went to the store.
func (f *fakeHub) storeRanges() string {
	ranges := []string{}
	for _, r := range f.take() {
		if r.toStore {
			ranges = append(ranges, r.ranged)
		}
	}
	return fmt.Sprintf("%q", ranges)
}

// sendPart starts an answer with the rest of the weights, and sends only size bytes of it.
func sendPart(w http.ResponseWriter, r *http.Request, size int) {
	from := 0
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
	w.Header().Set("Content-Length", fmt.Sprint(len(weights)-from))
	if from > 0 {
		w.WriteHeader(http.StatusPartialContent)
	}
	fmt.Fprint(w, weights[from:min(from+size, len(weights))])
	w.(http.Flusher).Flush()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, and should say %q", err, part)
		}
	}
}

func newClient(t *testing.T) *Client {
	t.Helper()
	c, err := FromEnv()
	check(t, err)
	c.retryDelay = time.Microsecond
	return c
}

func open(t *testing.T, name Name) *Snapshot {
	t.Helper()
	s, err := newClient(t).Open(t.Context(), name)
	check(t, err)
	return s
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	contents, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(contents)
}

// fetched fetches a file, and returns its contents.
func fetched(t *testing.T, s *Snapshot, file string) string {
	t.Helper()
	check(t, s.Fetch(t.Context(), file))
	return read(t, s.Dir, file)
}
