package table

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

func TestManyGoroutinesShareFewFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	const files, limit = 30, 3
	var list strings.Builder
	for i := range files {
		archive := written(t, "ark:-", kio.IntVectors, []item[[]int32]{{"k", slices.Repeat([]int32{int32(i)}, i)}})
		if i%5 == 0 {
			archive = zipped(t, archive)
		}
		save(t, fmt.Sprint(i), archive)
		fmt.Fprintf(&list, "u%d %d:2\n", i, i)
	}
	must(t, os.Mkdir("spool", 0o777))
	ix := index(t, "scp:-", kio.IntVectors, kio.Env{
		Stdin: strings.NewReader(list.String()), MaxOpenFiles: limit, TempDir: "spool",
	})
	var wg sync.WaitGroup
	for seed := range uint64(8) {
		wg.Go(func() {
			var v []int32
			for _, n := range rand.New(rand.NewPCG(seed, 0)).Perm(5 * files) {
				i := n % files
				rows, err := ix.Rows(i)
				err = errors.Join(err, ix.Read(i, &v))
				if err != nil || rows != i || !slices.Equal(v, slices.Repeat([]int32{int32(i)}, i)) {
					t.Errorf("entry %d: %d rows, %v, %v", i, rows, v, err)
				}
				ix.store.mu.Lock()
				if open := len(ix.store.open); open > limit {
					t.Errorf("%d files are open", open)
				}
				ix.store.mu.Unlock()
			}
		})
	}
	wg.Wait()
	wantError(t, ix.Read(files, new([]int32)), "no entry 30")
	must(t, ix.Close())
	wantError(t, ix.Read(0, new([]int32)), "closed")
	if left, _ := os.ReadDir("spool"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestIndexIsCompact(t *testing.T) {
	t.Chdir(t.TempDir())
	const entries, keySize = 200_000, 16
	var list strings.Builder
	for i := range entries {
		fmt.Fprintf(&list, "speaker-%08d a.ark:%d\n", i, int64(i)<<20)
	}
	save(t, "a.ark", "")
	save(t, "a.scp", list.String())
	list.Reset()
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties the pools.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	ix := index(t, "scp:a.scp", kio.Matrices, kio.Env{})
	if each := (heap()-before)/entries - keySize; each > 42 {
		t.Errorf("an entry takes %d bytes beyond its key", each)
	}
	if i, _ := ix.Find("speaker-00123456"); i != 123456 {
		t.Errorf("found entry %d", i)
	}
}

func TestRowsOfARange(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "a.ark", "a [ 1; 2; 3; 4 ]")
	save(t, "a.scp", "a a.ark:2[1:2]\nb a.ark:2[1:5]\n")
	var warned []string
	ix := index(t, "scp:a.scp", kio.Matrices, warnings(&warned))
	for i, want := range []int{2, 3} {
		var m kio.Matrix
		rows, err := ix.Rows(i)
		err = errors.Join(err, ix.Read(i, &m))
		if err != nil || rows != want || m.Rows != want || len(warned) != i {
			t.Errorf("entry %d: %d rows, %v, %v, warnings %q", i, rows, m, err, warned)
		}
	}
}

func TestAllZeroTargetsFollowTheirTable(t *testing.T) {
	zeros := kio.Posterior{Pairs: []kio.Pair{{Weight: 1}, {Weight: 1}}, Ends: []int{1, 2}}
	empty := kio.Posterior{Ends: []int{0, 0}}
	for archive, want := range map[string]kio.Posterior{
		written(t, "ark:-", kio.IntVectors, []item[[]int32]{{"a", []int32{0, 0}}, {"b", []int32{1}}}): zeros,
		written(t, "ark:-", kio.Posteriors, []item[kio.Posterior]{{"a", empty}, {"b", zeros}}):        empty,
	} {
		ix, err := OpenTargets(t.Context(), "ark:-", kio.Env{Stdin: strings.NewReader(archive)})
		must(t, err)
		var got kio.Posterior
		if err := errors.Join(ix.Read(0, &got), ix.Close()); err != nil || !cmp.Equal(got, want, same) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
}

func TestCancelledIndex(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	ix, err := OpenIndex(ctx, "ark:-", kio.Ints, kio.Env{Stdin: strings.NewReader("a 1\n")})
	must(t, err)
	defer ix.Close()
	cancel()
	if err := ix.Read(0, new(int32)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestLookupOptions(t *testing.T) {
	for _, c := range []struct{ options, archive, keys, want, wantErr string }{
		{"ark", "c 3\na 1\nb 2\n", "a c a", "1 3 1", ""},
		{"ark", "a 1\nc 3\n", "b", "", "read too far"},
		{"ark", "a 1\na 2\nb 3\n", "b", "", "duplicate"},
		{"ark,s", "a 1\nc 3\n", "b a c", "- 1 3", ""},
		{"ark,s", "b 1\na 3\n", "c", "", "LC_ALL=C"},
		{"ark,s,ns", "b 1\na 3\n", "a", "3", ""},
		{"ark,s,cs", "a 1\nc 3\nd 4\n", "a a b d", "1 1 - 4", ""},
		{"ark,s,cs", "b 1\na 3\n", "c", "", "LC_ALL=C"},
		{"ark,s,cs", "a 1\nb 2\n", "b a", "2", `"cs" promises`},
		{"ark,o", "a 1\nb 2\n", "b a b", "2 1", `"o" promises`},
	} {
		stdin := io.MultiReader(strings.NewReader(c.archive), iotest.ErrReader(errors.New("read too far")))
		l, err := OpenLookup(t.Context(), c.options+":-", kio.Ints, kio.Env{Stdin: stdin})
		must(t, err)
		var got []string
		for key := range strings.FieldsSeq(c.keys) {
			var v int32
			var found bool
			found, err = l.Read(key, &v)
			if found {
				got = append(got, fmt.Sprint(v))
			} else if err == nil {
				got = append(got, "-")
			}
		}
		if strings.Join(got, " ") != c.want || (err == nil) != (c.wantErr == "") ||
			!strings.Contains(fmt.Sprint(err), c.wantErr) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
		must(t, l.Close())
	}
}
