package claim

import (
	"os"
	"path/filepath"
	"testing"
)

func take(t *testing.T, uuid string) *Claim {
	c := Take(func(map[string][]Holder) string { return uuid })
	t.Cleanup(c.Release)
	return c
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestTakeAndRelease(t *testing.T) {
	root := t.TempDir()
	write(t, filepath.Join(root, "file"), "")
	for dir, shared := range map[string]bool{"new": true, "file/under": false} {
		t.Setenv(DirVar, filepath.Join(root, dir))
		first, second := take(t, "GPU-a"), take(t, "GPU-a")
		got := List()["GPU-a"]
		if len(got) != 2 || got[0].PID != os.Getpid() || got[0].Program == "" || got[1].Since.Before(got[0].Since) ||
			shared != (first.Err == nil) {
			t.Errorf("in %s: got %+v and %v", dir, got, first.Err)
		}
		first.Release()
		first.Release()
		if got := List(); len(got) != 1 || len(got["GPU-a"]) != 1 {
			t.Errorf("in %s: got %+v after a release", dir, got)
		}
		second.Release()
	}
}

func TestLapsedAndDamagedFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(DirVar, dir)
	lapsed := filepath.Join(dir, "GPU-a.1"+suffix)
	write(t, lapsed, `{"PID": 1}`)
	write(t, take(t, "GPU-b").file.Name(), "damaged")
	write(t, take(t, "GPU-c").file.Name(), `{"Program": "a\u001b[2J"}`)
	got := List()
	_, err := os.Stat(lapsed)
	if err == nil || len(got) != 2 || len(got["GPU-b"]) != 1 || got["GPU-c"][0].Program != "a?[2J" {
		t.Errorf("got %+v; the lapsed file: %v", got, err)
	}
}
