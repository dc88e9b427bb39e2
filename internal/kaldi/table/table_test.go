package table

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/testenv"
)

type item[T any] struct {
	Key   string
	Value T
}

// tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
	Context() context.Context
}

var same = cmp.Options{cmpopts.EquateEmpty(), cmpopts.EquateNaNs()}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, want := range parts {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func save(t tester, path, contents string) { must(t, os.WriteFile(path, []byte(contents), 0o666)) }

func zipped(t tester, s string) string {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	_, err := io.WriteString(z, s)
	must(t, errors.Join(err, z.Close()))
	return b.String()
}

// written writes a table, and returns what went to standard output.
func written[T any](t tester, wspecifier string, codec *kio.Codec[T], items []item[T]) string {
	t.Helper()
	var out strings.Builder
	w, err := Create(t.Context(), wspecifier, codec, kio.Env{Stdout: &out})
	must(t, err)
	for _, it := range items {
		must(t, w.Write(it.Key, &it.Value))
	}
	must(t, w.Close())
	return out.String()
}

func index[T any](t tester, rspecifier string, codec *kio.Codec[T], env kio.Env) *Index[T] {
	t.Helper()
	ix, err := OpenIndex(t.Context(), rspecifier, codec, env)
	must(t, err)
	t.Cleanup(func() { must(t, ix.Close()) })
	return ix
}

func readInOrder[T any](t tester, rspecifier string, codec *kio.Codec[T], env kio.Env) (items []item[T], err error) {
	r, err := Open(t.Context(), rspecifier, codec, env)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	for {
		var it item[T]
		it.Key, err = r.Next(&it.Value)
		if errors.Is(err, io.EOF) {
			return items, nil
		} else if err != nil {
			return items, err
		}
		items = append(items, it)
	}
}

func readByIndex[T any](t tester, rspecifier string, codec *kio.Codec[T], env kio.Env) ([]item[T], error) {
	ix, err := OpenIndex(t.Context(), rspecifier, codec, env)
	if err != nil {
		return nil, err
	}
	defer ix.Close()
	items := make([]item[T], ix.Len())
	for i := range slices.Backward(items) {
		items[i].Key = ix.Key(i)
		if err := ix.Read(i, &items[i].Value); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// readEveryWay returns a table's entries, on which a Reader, an Index and a Lookup must agree.
func readEveryWay[T any](t tester, rspecifier string, codec *kio.Codec[T], env kio.Env) []item[T] {
	t.Helper()
	items, err := readInOrder(t, rspecifier, codec, env)
	must(t, err)
	indexed, err := readByIndex(t, rspecifier, codec, env)
	if err != nil || !cmp.Equal(items, indexed, same) {
		t.Fatalf("%s: the index gives %v, %v; want %v", rspecifier, indexed, err, items)
	}
	l, err := OpenLookup(t.Context(), rspecifier, codec, env)
	must(t, err)
	defer l.Close()
	var v T
	for i := range items {
		it := items[(i+len(items)/2)%len(items)]
		if found, err := l.Read(it.Key, &v); !found || !cmp.Equal(it.Value, v, same) {
			t.Fatalf("%s: looking up %s gives %v, %v", rspecifier, it.Key, v, err)
		}
	}
	if found, err := l.Has("no such key"); found || err != nil {
		t.Fatalf("%s: a missing key gives %v, %v", rspecifier, found, err)
	}
	return items
}

var abc = []item[[]int32]{{"a", []int32{1, 2}}, {"b", nil}, {"c\u00a0語", []int32{3}}}

func TestRoundTrip(t *testing.T) {
	t.Chdir(t.TempDir())
	entry := rapid.Custom(func(t *rapid.T) item[[]int32] {
		return item[[]int32]{
			rapid.StringMatching(`[a-c0-9ü語_:.-]{1,6}`).Draw(t, "key"), rapid.SliceOf(rapid.Int32()).Draw(t, "value"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfDistinct(entry, func(it item[[]int32]) string { return it.Key }).Draw(t, "table")
		written(t, rapid.SampledFrom([]string{"ark,scp", "ark,t,scp,f"}).Draw(t,
			"options")+":my table.ark,my table.scp", kio.IntVectors, want)
		rspecifier := rapid.SampledFrom([]string{"ark:my table.ark", "scp:my table.scp"}).Draw(t, "rspecifier")
		if path := rapid.SampledFrom([]string{"", "my table.ark", "my table.scp"}).Draw(t, "zip"); path != "" {
			plain, _ := os.ReadFile(path)
			save(t, path, zipped(t, string(plain)))
		}
		if diff := cmp.Diff(want, readEveryWay(t, rspecifier, kio.IntVectors, kio.Env{}), same); diff != "" {
			t.Fatal(diff)
		}
		ix := index(t, rspecifier, kio.IntVectors, kio.Env{})
		for i, it := range want {
			rows, err := ix.Rows(i)
			if j, _ := ix.Find(it.Key); j != i || rows != len(it.Value) || err != nil {
				t.Fatalf("entry %d is found at %d with %d rows, %v", i, j, rows, err)
			}
		}
	})
}

func savedByPeople[T any](t *testing.T, kind string, codec *kio.Codec[T], clean string) {
	save(t, "table", clean)
	want := readEveryWay(t, kind+":table", codec, kio.Env{})
	for name, saved := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + clean,
		"tabs":             strings.ReplaceAll(clean, " ", "\t"),
		"blank lines":      "\n \n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"stripped lines":   strings.ReplaceAll(clean, " \n", "\n"),
		"no final newline": strings.TrimSpace(clean),
		"UTF-16":           "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"gzip":             zipped(t, clean),
	} {
		save(t, "table", saved)
		if diff := cmp.Diff(want, readEveryWay(t, kind+":table", codec, kio.Env{}), same); diff != "" ||
			len(want) != 3 {
			t.Errorf("%q with %s: %d entries\n%s", clean, name, len(want), diff)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "v.ark", "a [ 1 2 ]\nb [ 3 ]\n")
	savedByPeople(t, "scp", kio.Vectors, "a v.ark:2\nb v.ark:12\nc v.ark:2[1:1]\n")
	savedByPeople(t, "ark", kio.Matrices, "a  [\n 1 2 \n 3 4 ]\nb  [ ]\nc  [\n 5 ]\n")
	savedByPeople(t, "ark", kio.IntVectors, "a 1 2 \nb \nc 3 \n")
	savedByPeople(t, "ark", kio.Posteriors, "a [ 1 0.5 2 0.5 ] [ ] \nb \nc [ 3 1 ] \n")
	savedByPeople(t, "ark", kio.Targets(kio.EitherForm), "a 1 2 \nb \nc [ 3 1 ] \n")
	savedByPeople(t, "ark", kio.Floats, "a 1\nb 0.5\nc 2\n")
}

var badTables = []struct{ rspecifier, contents, want string }{
	{"bad", "", `try "ark:bad"`},
	{"feats.scp", "", `try "scp:feats.scp"`},
	{"ark,x:bad", "", `the option "x"`},
	{"ark,scp:bad", "", `either "ark:" or "scp:"`},
	{"ark:bad[0:1]", "", "belongs on a line"},
	{"ark:absent", "", "absent: "},
	{"ark:bad", "a [ 1 ]\nb [ 1 x ]\n", `bad, utterance b: row 1: found "x"`},
	{"ark:bad", "a [ 1 ]\nb", `bad, after utterance a: at the key "b": the data is cut off`},
	{
		"ark:bad", "a \x00BFV \x04\xff\xff\xff\x7f",
		"bad, utterance a: in a vector of 2147483647 values: the data is cut off",
	},
	{"ark:bad", "\x00BFV \x04\x00\x00\x00\x00", "not an archive"},
	{"ark:bad", "a good.ark:2\n", `read it with "scp:"`},
	{"scp:bad", "a [ 1 ]\n", `read it with "ark:"`},
	{"scp:bad", "a \x00BFV \x04\x00\x00\x00\x00", `read it with "ark:"`},
	{"scp:bad", "a good.ark:2\n\nb\n", `bad, line 3: "b" is not a key and then a file name`},
	{"scp:bad", "a absent.ark:2\n", "relative to the working folder"},
	{"scp:bad", "a good.ark:99\n", "utterance a: good.ark:99: the offset 99 lies beyond the file's 10 bytes"},
	{"scp:bad", "a good.ark:4\n", `utterance a: good.ark:4: found "1"`},
	{
		"scp:bad", "a good.ark:5\n",
		"utterance a: good.ark:5: no object starts at this offset: the list is probably cut off",
	},
	{"scp:bad", "a binary.ark:13\n", "binary.ark:13: no object starts at this offset"},
	{"scp:bad", "a binary.ark:1\n", "binary.ark:1: no object starts at this offset"},
	{"ark:bad", "a \xfe/\x81\n", "found binary data in place of"},
	{"scp:bad", "a good.ark:2[2:1]\n", "bad, line 1, utterance a: the range [2:1]"},
	{"scp:bad", "a good.ark:2[0:9]\n", "does not fit 2 rows"},
	{"scp:bad", "a good.ark:2[:,0:0]\n", "only a matrix"},
	{"scp:bad", "a touch ran |\n", "commands inside files do not run unless allowed"},
	{"scp,p:bad", "a touch ran |\n", "commands inside files do not run unless allowed"},
}

func TestBadTables(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "good.ark", "a [ 1 2 ]\n")
	save(t, "binary.ark", "a \x00BFV \x04\x01\x00\x00\x00 \xfe/\x81")
	for _, c := range badTables {
		save(t, "bad", c.contents)
		_, err := readInOrder(t, c.rspecifier, kio.Vectors, kio.Env{})
		wantError(t, err, c.want)
		_, err = readByIndex(t, c.rspecifier, kio.Vectors, kio.Env{})
		wantError(t, err, c.want)
	}
	if _, err := os.Stat("ran"); err == nil {
		t.Error("a command in a list ran")
	}
}

func TestListFromAnotherFolder(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	must(t, os.MkdirAll("corpus/train", 0o777))
	save(t, "corpus/train/v.ark", "a [ 1 ]")
	save(t, "corpus/train/v.scp", "a train/v.ark:2")
	_, err := OpenIndex(t.Context(), "scp:corpus/train/v.scp", kio.Vectors, kio.Env{})
	wantError(t, err, "v.scp, line 1, utterance a: train/v.ark: ", "corpus or make them absolute")
}

func warnings(into *[]string) kio.Env {
	return kio.Env{Warn: func(message string) { *into = append(*into, message) }}
}

func TestDuplicateKeys(t *testing.T) {
	t.Chdir(t.TempDir())
	written(t, "ark,scp:a.ark,a.scp", kio.IntVectors, append(abc[:2:2], abc[0]))
	for rspecifier, want := range map[string]string{
		"ark:a.ark": "a.ark, utterance a: the key is a duplicate",
		"scp:a.scp": "line 3, utterance a: the key is a duplicate",
	} {
		_, err := OpenIndex(t.Context(), rspecifier, kio.IntVectors, kio.Env{})
		wantError(t, err, want)
		_, err = OpenLookup(t.Context(), rspecifier, kio.IntVectors, kio.Env{})
		wantError(t, err, want)
		var warned []string
		if items, err := readInOrder(t, rspecifier, kio.IntVectors, warnings(&warned)); len(items) != 3 ||
			len(warned) != 1 || !strings.Contains(warned[0], want) {
			t.Errorf("got %v, %v, and warnings %q", items, err, warned)
		}
	}
}

func TestPermissive(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "a.ark", "a [ 1 ]\nb [ x ]\nc [ 3 ]\n")
	save(t, "a.scp", "a a.ark:2\nb a.ark:10\nlost absent:2\nc a.ark:18\n")
	for rspecifier, want := range map[string][]item[[]float32]{
		"ark,p:a.ark": {{"a", []float32{1}}}, "scp,p:a.scp": {{"a", []float32{1}}, {"c", []float32{3}}},
	} {
		var warned []string
		if got := readEveryWay(t, rspecifier, kio.Vectors, warnings(&warned)); !cmp.Equal(got, want) ||
			len(warned) != 3*len(want) {
			t.Errorf("%s: got %v and warnings %q", rspecifier, got, warned)
		}
	}
	save(t, "a.gz", zipped(t, "a [ 1 ]\n"))
	_, err := OpenIndex(t.Context(), "ark,p:a.gz", kio.Vectors, kio.Env{TempDir: "absent"})
	wantError(t, err, "temporary file")
}

func TestPipes(t *testing.T) {
	testenv.Program(t, "shell", "bash")
	t.Chdir(t.TempDir())
	written(t, "ark:| gzip > a.gz", kio.IntVectors, abc)
	if got := readEveryWay(t, "ark:gunzip -c a.gz |", kio.IntVectors, kio.Env{}); !cmp.Equal(got, abc, same) {
		t.Errorf("got %v", got)
	}
	for _, rspecifier := range []string{
		"ark:gunzip -c a.gz; exit 3 |", "ark,p:gunzip -c a.gz; exit 3 |", "ark,p:echo a x; exit 3 |",
		"ark:(cat a.gz; exit 3) | gunzip |", "scp:exit 3 |",
	} {
		_, err := readInOrder(t, rspecifier, kio.IntVectors, kio.Env{})
		wantError(t, err, "exit 3", "the command failed (exit status 3)")
		_, err = readByIndex(t, rspecifier, kio.IntVectors, kio.Env{})
		wantError(t, err, "exit 3", "the command failed (exit status 3)")
	}

	save(t, "a.scp", "a echo run >> log; echo 1 2 |\n")
	ix := index(t, "scp:a.scp", kio.IntVectors, kio.Env{TrustFiles: true})
	var v []int32
	must(t, errors.Join(ix.Read(0, &v), ix.Read(0, &v)))
	if log, _ := os.ReadFile("log"); string(log) != "run\n" || !slices.Equal(v, abc[0].Value) {
		t.Errorf("got %v, and the log %q", v, log)
	}

	endless, err := Open(t.Context(), "ark:yes a 1 |", kio.IntVectors, kio.Env{})
	must(t, err)
	_, err = endless.Next(&v)
	must(t, errors.Join(err, endless.Close()))
}

func TestWriterSendsEachEntryAndReaderTakesIt(t *testing.T) {
	for _, form := range []string{"b", "t"} {
		var wire bytes.Buffer // It reads as ended when empty, so a reader that looks ahead stops for good.
		w, err := Create(t.Context(), "ark,"+form+":-", kio.Matrices, kio.Env{Stdout: &wire})
		must(t, err)
		var r *Reader[kio.Matrix]
		for i := range 3 {
			want, got := kio.Matrix{Rows: 1, Cols: 1, Data: []float32{float32(i)}}, kio.Matrix{}
			must(t, w.Write(fmt.Sprint(i), &want))
			if r == nil {
				r, err = Open(t.Context(), "ark:-", kio.Matrices, kio.Env{Stdin: &wire})
				must(t, err)
			}
			if key, err := r.Next(&got); key != fmt.Sprint(i) || !cmp.Equal(got, want) {
				t.Fatalf("entry %d: got %q, %v, %v", i, key, got, err)
			}
		}
		must(t, errors.Join(w.Close(), r.Close()))
	}
}

func TestWriteThroughList(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "a.scp", "a first one\nb second\n")
	written(t, "scp,p:a.scp", kio.IntVectors, abc)
	if got := readEveryWay(t, "scp:a.scp", kio.IntVectors, kio.Env{}); !cmp.Equal(got, abc[:2], same) {
		t.Errorf("got %v", got)
	}
}

func TestBadWrites(t *testing.T) {
	t.Chdir(t.TempDir())
	save(t, "other.scp", "b file\n")
	save(t, "offset.scp", "a a.ark:2\n")
	save(t, "command.scp", "a | touch ran\n")
	for _, c := range []struct{ wspecifier, key, want string }{
		{"out.ark", "a", `try "ark:out.ark"`},
		{"scp,ark:a,b", "a", "in that order"},
		{"ark,scp:a", "a", "two names"},
		{"ark,scp:a,a", "a", "both named a"},
		{"ark,scp:-,a", "a", "cannot point into"},
		{"ark,s:a", "a", `the option "s"`},
		{"ark:absent/a", "a", "writing absent/a: "},
		{"ark:a", "two words", "cannot be a key"},
		{"scp:other.scp", "a", "utterance a: the list other.scp does not say where"},
		{"scp:offset.scp", "a", "inside an archive"},
		{"scp:command.scp", "a", "do not run unless allowed"},
	} {
		w, err := Create(t.Context(), c.wspecifier, kio.IntVectors, kio.Env{})
		if err == nil {
			wantError(t, w.Write(c.key, &abc[0].Value), c.want)
			err = w.Close()
		}
		wantError(t, err, c.want)
	}
}
