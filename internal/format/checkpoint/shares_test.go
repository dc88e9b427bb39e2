package checkpoint

import (
	"os"
	"testing"
)

// FuzzShares reads the ranks' files by any list of them.
func FuzzShares(f *testing.F) {
	f.Add([]byte(`{"number": 1, "sums": [0, 0], "vars": [{"bytes": 2}, {"bytes": 4}]}`), uint16(3))
	f.Add([]byte(`{"number": 1, "sums": [0], "vars": [{"bytes": 9223372036854775807}, {"bytes": 4}]}`), uint16(0))
	f.Fuzz(func(t *testing.T, list []byte, offset uint16) {
		shares, _, err := SharesOf([]byte("kilnckpt\x03\x00\x00\x00"), [][]byte{list})
		if err != nil {
			return
		}
		dir := t.TempDir()
		for rank := range 2 {
			check(t, os.WriteFile(shares.path(dir, rank), []byte("abcdef"), 0o666))
		}
		for i := range shares.Vars {
			data := []byte("abc")
			err := shares.Read(dir, i, int64(offset), data)
			for _, b := range data {
				if err == nil && (b < 'a' || b > 'f') {
					t.Fatalf("it has read %q", data)
				}
			}
		}
	})
}
