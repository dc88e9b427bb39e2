package hub

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestResolve(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.MkdirAll("exp/run@1", 0o777))
	check(t, os.WriteFile("file", nil, 0o666))
	for text, want := range map[string]Name{
		"exp": {}, "exp/run@1": {}, "./file": {},
		"owner/Name-1.5_b":     {"owner/Name-1.5_b", "main"},
		"owner/name@refs/pr/1": {"owner/name", "refs/pr/1"},
		"file/name@v1.0":       {"file/name", "v1.0"},
	} {
		name, remote, err := Resolve(text)
		if err != nil || name != want || remote != (want != Name{}) || remote && name.String() != text {
			t.Errorf("%q: got %#v, %v, %v", text, name, remote, err)
		}
	}
	for _, text := range []string{
		"exp/dnn", "exp/dnn@main", "gpt2", "", "./a", "../a", "/absent-folder/b", "~/a", "a/b/c", "a/", "a/b@",
		"a/b@../c", "a--b/c", "a b/c", "https://example.com/a/b",
	} {
		_, remote, err := Resolve(text)
		if remote || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%q: got %v, %v; want a missing path", text, remote, err)
		}
		wantError(t, err, text)
	}
}

func FuzzName(f *testing.F) {
	f.Add("owner/name@refs/pr/1")
	f.Add("a/b@../c")
	f.Fuzz(func(t *testing.T, text string) {
		repo, revision, _ := strings.Cut(text, "@")
		cache := newRepoCache("cache", repo)
		inside := strings.HasPrefix(cache.path("refs", revision), cache.path("refs")+string(filepath.Separator))
		if (Name{repo, revision}).valid() && (!inside || filepath.Dir(cache.path()) != "cache") {
			t.Errorf("%q leads to %s", text, cache.path("refs", revision))
		}
	})
}
