package wer

import (
	"strings"
	"testing"
)

func TestCount(t *testing.T) {
	for _, c := range []struct {
		said, heard string
		want        Errors
	}{
		{"a b c", "a b c", Errors{3, 0, 0, 0}},
		{"a b c", "a x c d", Errors{3, 1, 1, 0}},
		{"a b c", "c", Errors{3, 0, 0, 2}},
		{"a b", "b c", Errors{2, 0, 1, 1}}, // and not two substitutions
		{"", "a a", Errors{0, 0, 2, 0}},
		{"a", "", Errors{1, 0, 0, 1}},
	} {
		if got := Count(strings.Fields(c.said), strings.Fields(c.heard)); got != c.want {
			t.Errorf("%q heard as %q gives %+v, want %+v", c.said, c.heard, got, c.want)
		}
	}
}
