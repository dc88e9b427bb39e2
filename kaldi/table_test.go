package kaldi_test

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiln/kiln/kaldi"
)

func roundTrip[T kaldi.Value](t *testing.T, first, second T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, form := range []string{"ark,scp", "ark,t,scp"} {
		w, err := kaldi.CreateWriter[T](t.Context(), form+":a.ark,a.scp")
		must(err)
		must(errors.Join(w.Write("one", first), w.Write("two", second), w.Close()))
		for _, name := range []string{"ark:a.ark", "scp:a.scp"} {
			r, err := kaldi.OpenReader[T](t.Context(), name)
			must(err)
			key1, value1, err1 := r.Next()
			key2, value2, err2 := r.Next()
			_, _, end := r.Next()
			l, err := kaldi.OpenLookup[T](t.Context(), name)
			must(err)
			value3, has2, err3 := l.Get("two")
			value4, has1, err4 := l.Get("one")
			_, has3, err5 := l.Get("three")
			must(errors.Join(err1, err2, err3, err4, err5, r.Close(), l.Close()))
			diff := cmp.Diff([]any{"one", first, "two", second, true, second, true, first, false, true},
				[]any{key1, value1, key2, value2, has2, value3, has1, value4, has3, errors.Is(end, io.EOF)},
				cmpopts.EquateEmpty())
			if diff != "" {
				t.Errorf("%T, written as %s and read as %s: %s", first, form, name, diff)
			}
		}
	}
}

func TestTablesByKey(t *testing.T) {
	t.Chdir(t.TempDir())
	roundTrip(t, kaldi.Matrix{Rows: 2, Cols: 2, Data: []float32{1, 2, 3, 4.5}},
		kaldi.Matrix{Rows: 1, Cols: 2, Data: []float32{5, 6}})
	roundTrip(t, []float32{1, 2.5}, []float32{3})
	roundTrip(t, []int32{7, 7, 9}, []int32{1})
	roundTrip(t, []string{}, []string{"déjà", "vu"})
}

func TestTablesRefuse(t *testing.T) {
	t.Chdir(t.TempDir())
	check(os.WriteFile("a.scp", []byte("one echo [ 1 ] |\n"), 0o666))
	r, err := kaldi.OpenReader[kaldi.Matrix](t.Context(), "scp:a.scp")
	check(err)
	defer r.Close()
	matrices, err := kaldi.CreateWriter[kaldi.Matrix](t.Context(), "ark:a.ark")
	check(err)
	defer matrices.Close()
	words, err := kaldi.CreateWriter[[]string](t.Context(), "ark:text")
	check(err)
	defer words.Close()
	_, _, command := r.Next()
	_, missing := kaldi.OpenLookup[[]int32](t.Context(), "ark:absent")
	for want, err := range map[string]error{
		"TrustFiles": command, "absent": missing, "has a space": words.Write("one", []string{"a b"}),
		"2 x 2 matrix has 0 values": matrices.Write("one", kaldi.Matrix{Rows: 2, Cols: 2}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
