package checkpoint

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openFolder(t *testing.T, dir string) *Folder {
	t.Helper()
	f, err := Open(dir, slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

func names(t *testing.T, dir string) (all []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, e := range entries {
		all = append(all, e.Name())
	}
	return all
}

func TestEveryCutAndEveryChangedBitIsNoticed(t *testing.T) {
	var b bytes.Buffer
	check(t, encode(&b, version, []Section{{[]byte("ab"), []byte("c")}, nil}))
	file := b.Bytes()
	if sections, err := Decode(file); err != nil || len(sections) != 2 || string(sections[0]) != "abc" ||
		len(sections[1]) != 0 {
		t.Fatalf("got %q and %v", sections, err)
	}
	for bit := range 8 * len(file) {
		changed := slices.Clone(file)
		changed[bit/8] ^= 1 << (bit % 8)
		for _, damaged := range [][]byte{changed, file[:bit/8]} {
			if _, err := Decode(damaged); err == nil || strings.Contains(err.Error(), "version") {
				t.Errorf("%x gives %v", damaged, err)
			}
		}
	}
}

func TestTheLastTwoAndTheLastWholeOneAreKept(t *testing.T) {
	dir := t.TempDir()
	f := openFolder(t, dir)
	for _, partial := range []bool{false, false, true, true, true} {
		check(t, f.Write(nil, nil, partial))
	}
	if got, want := names(t, dir),
		[]string{"00000002.ckpt", "00000004-partial.ckpt", "00000005-partial.ckpt", "lock"}; !slices.Equal(got, want) {
		t.Errorf("the folder holds %v, want %v", got, want)
	}
	check(t, f.Close())
	check(t, os.WriteFile(filepath.Join(dir, "mine.ckpt"), nil, 0o666))
	Remove(dir)
	if !slices.Equal(names(t, dir), []string{"mine.ckpt"}) || Any(dir) {
		t.Errorf("Remove leaves %v", names(t, dir))
	}
}

func TestALaterVersionIsNotTakenForDamage(t *testing.T) {
	dir, file := t.TempDir(), binary.LittleEndian.AppendUint32([]byte(magic), shardedVersion+1)
	check(t, os.WriteFile(filepath.Join(dir, "00000001.ckpt"),
		binary.LittleEndian.AppendUint32(file, crc32.Checksum(file, castagnoli)), 0o666))
	if _, _, err := openFolder(t, dir).Latest(true); err == nil ||
		!strings.HasSuffix(err.Error(), "it is of version 4, and this kiln reads up to 3: upgrade kiln") {
		t.Errorf("got %v", err)
	}
}
