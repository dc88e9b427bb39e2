package kcache

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

func TestRoundTrip(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	New(dir, 1<<20).Put(NewKey("a", "bc"), []byte("value"))
	New(dir, 1<<20).Put(NewKey("empty"), nil)
	c := New(dir, 1<<20)
	if got, ok := c.Get(NewKey("a", "bc")); !ok || string(got) != "value" {
		t.Errorf("got %q, %v", got, ok)
	}
	if got, ok := c.Get(NewKey("empty")); !ok || len(got) != 0 {
		t.Errorf("got %q, %v", got, ok)
	}
	if _, ok := c.Get(NewKey("ab", "c")); ok {
		t.Error("keys with different parts collide")
	}
}

func TestDamageIsAMiss(t *testing.T) {
	c, key := New(t.TempDir(), 1<<20), NewKey("k")
	c.Put(key, []byte("value"))
	good, err := os.ReadFile(c.path(key))
	if err != nil {
		t.Fatal(err)
	}
	misses := func(key Key, file []byte) {
		t.Helper()
		if err := os.WriteFile(c.path(key), file, 0o600); err != nil {
			t.Fatal(err)
		}
		if got, ok := c.Get(key); ok {
			t.Fatalf("the file %q gave %q", file, got)
		}
	}
	for i := range good {
		flipped := bytes.Clone(good)
		flipped[i] ^= 1
		misses(key, flipped)
		misses(key, good[:i])
	}
	misses(NewKey("other"), good)
	c.Put(key, []byte("again"))
	if got, _ := c.Get(key); string(got) != "again" {
		t.Errorf("got %q after a new Put", got)
	}
}

func TestDefault(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	if err := os.WriteFile("file", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for setting, want := range map[string]bool{
		filepath.Join(dir, "cache"): true, "off": false, filepath.Join(dir, "file", "under"): false,
	} {
		t.Setenv(DirVar, setting)
		Default().Put(NewKey(), []byte("value"))
		if _, ok := Default().Get(NewKey()); ok != want {
			t.Errorf("with %s=%s, Get says %v", DirVar, setting, ok)
		}
	}
}

func TestWhatIsNoEntryIsAMiss(t *testing.T) {
	c := New(t.TempDir(), 1<<20)
	folder, huge := NewKey("folder"), NewKey("huge")
	err := errors.Join(os.Mkdir(c.path(folder), 0o700), os.WriteFile(c.path(huge), nil, 0o600),
		os.Truncate(c.path(huge), 64<<20))
	if err != nil {
		t.Fatal(err)
	}
	c.Put(folder, []byte("value"))
	fuzztest.Bounded(t, 0, func() {
		for _, key := range []Key{folder, huge} {
			if got, ok := c.Get(key); ok {
				t.Errorf("got %d bytes", len(got))
			}
		}
	})
	if files, _ := os.ReadDir(c.dir); len(files) != 2 {
		t.Errorf("a Put that failed left %v", files)
	}
}

func TestLimitFromTheEnvironment(t *testing.T) {
	var warnings strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&warnings)
	for _, c := range []struct {
		text         string
		keeps, warns bool
	}{{"", true, false}, {"1", false, false}, {"2", true, false}, {"1G", true, true}, {"0", true, true}} {
		t.Setenv(DirVar, t.TempDir())
		t.Setenv(LimitVar, c.text)
		warnings.Reset()
		Default().Put(NewKey("small"), nil)
		Default().Put(NewKey("large"), make([]byte, 1<<20))
		_, small := Default().Get(NewKey("small"))
		_, large := Default().Get(NewKey("large"))
		if !small || large != c.keeps || (strings.Count(warnings.String(), LimitVar) == 1) != c.warns {
			t.Errorf("with %q: small kept: %v, large kept: %v, warnings: %q", c.text, small, large, warnings.String())
		}
	}
}

// TestSharersKeepToTheLimit has caches that, like processes, know nothing of each other.
func TestSharersKeepToTheLimit(t *testing.T) {
	const limit, sharers = 100_000, 4
	dir := t.TempDir()
	var wg sync.WaitGroup
	for sharer := range sharers {
		wg.Go(func() {
			c := New(dir, limit)
			for i := range 200 {
				key, want := NewKey(fmt.Sprint(sharer, i)), bytes.Repeat([]byte{byte(i)}, 1000)
				c.Put(key, want)
				if got, ok := c.Get(key); ok && !bytes.Equal(got, want) {
					t.Errorf("entry %d has changed", i)
				}
			}
		})
	}
	wg.Wait()
	files, _ := os.ReadDir(dir)
	if size := len(files) * (headerSize + 1000); size == 0 || size > limit+sharers*limit/8 {
		t.Errorf("the folder holds %d bytes", size)
	}
}

func TestLimitDropsTheLongestUnused(t *testing.T) {
	const limit, entries = 10_000, 40
	c := New(t.TempDir(), limit)
	foreign := filepath.Join(c.dir, "notes.kiln")
	err := errors.Join(os.WriteFile(foreign, make([]byte, 2*limit), 0o600),
		os.Chtimes(foreign, time.Time{}, time.Unix(1, 0)))
	if err != nil {
		t.Fatal(err)
	}
	key := func(i int) Key { return NewKey(fmt.Sprint(i)) }
	for i := range entries {
		c.Put(key(i), make([]byte, 1000))
		if err := os.Chtimes(c.path(key(i)), time.Time{}, time.Unix(int64(1000+i), 0)); err != nil {
			t.Fatal(err)
		}
		if _, ok := c.Get(key(0)); !ok {
			t.Fatalf("the entry in use is gone after %d more", i)
		}
	}
	_, early := c.Get(key(1))
	_, late := c.Get(key(entries - 1))
	files, _ := os.ReadDir(c.dir)
	if _, err := os.Stat(foreign); err != nil || early || !late || len(files) > 12 {
		t.Errorf("early kept: %v, late kept: %v, %d files, foreign file: %v", early, late, len(files), err)
	}
}

func TestReadersSeeWholeEntries(t *testing.T) {
	dir := t.TempDir()
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			c := New(dir, 1<<30)
			for range 20 {
				c.Put(NewKey(), bytes.Repeat([]byte{byte(i)}, 50_000))
				if got, ok := c.Get(NewKey()); !ok || bytes.Count(got, got[:1]) != 50_000 {
					t.Errorf("got %d mixed bytes, %v", len(got), ok)
				}
			}
		})
	}
	wg.Wait()
}
