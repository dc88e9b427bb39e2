package table

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/fuzztest"
)

const twoMatrices = "a [ 1 2\n 3 4 ]\nb \x00BFM \x04\x01\x00\x00\x00\x04\x01\x00\x00\x00data"

// agree checks that an index holds what reading in order gives, and that together they take at most so much memory.
func agree[T any](t *testing.T, rspecifier string, codec *kio.Codec[T], stdin []byte, dir string, most int) {
	var got, want []item[T]
	var err, wantErr error
	fuzztest.Bounded(t, most, func() {
		want, wantErr = readInOrder(t, rspecifier, codec, kio.Env{Stdin: bytes.NewReader(stdin), TempDir: dir})
		got, err = readByIndex(t, rspecifier, codec, kio.Env{Stdin: bytes.NewReader(stdin), TempDir: dir})
	})
	if !errors.Is(err, errDuplicate) &&
		((err == nil) != (wantErr == nil) || err == nil && !cmp.Equal(got, want, same)) {
		t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
	}
}

func FuzzArchive(f *testing.F) {
	for _, c := range badTables {
		f.Add([]byte(c.contents))
	}
	for _, seed := range []string{
		twoMatrices, zipped(f, twoMatrices), "a 1 2\nb [ 1 0.5 ] [ ]\nc \x00B\x04\x01\x00\x00\x00\x04\x07\x00\x00\x00",
	} {
		f.Add([]byte(seed))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte) {
		most := 1024 * fuzztest.Size(data)
		agree(t, "ark:-", kio.Matrices, data, dir, most)
		agree(t, "ark:-", kio.Targets(kio.PosteriorForm), data, dir, most)
	})
}

// FuzzList reads a list in a folder that holds one archive. Commands are not allowed, and a list that could name
// a file elsewhere is only parsed.
func FuzzList(f *testing.F) {
	for _, c := range badTables {
		f.Add([]byte(c.contents), []byte(twoMatrices))
	}
	for _, archive := range []string{twoMatrices, zipped(f, twoMatrices)} {
		f.Add([]byte("x good.ark:2[0:1,1:1]\r\ny\tgood.ark:17\n"), []byte(archive))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, list, archive []byte) {
		scan, mayOpen := &scanner{spec: readSpec{list: true}, r: kio.NewReader(bytes.NewReader(list))}, true
		for scan.nextListed(func(name kio.Name) error {
			first, end, _ := name.Range.SelectRows(10)
			if kio.CheckKey(scan.key) != nil || name.Kind == kio.Command || name.Offset < 0 || first < 0 ||
				first > end || end > 10 {
				t.Fatalf("accepted %q at %+v", scan.key, name)
			}
			mayOpen = mayOpen && name.Kind == kio.File && fuzztest.Confined([]byte(name.Path))
			return nil
		}) == nil {
			continue
		}
		if !mayOpen || kio.Encoded(list[:min(len(list), 2)]) {
			return
		}
		t.Chdir(dir)
		save(t, "good.ark", string(archive))
		lines := 1 + strings.Count(string(list), "\n")
		agree(t, "scp:-", kio.Matrices, list, dir, 64*len(list)+lines*(256<<10+64*fuzztest.Size(archive)))
	})
}
