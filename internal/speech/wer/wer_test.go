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

func TestNormalization(t *testing.T) {
	for _, c := range []struct {
		how        Normalization
		text, want string
	}{
		{None, " It's  6,\tok ", "It's 6, ok"},
		{Basic, "'It’s CAFE\u0301-time,' Mr. Ｘ: 21!", "it's café time mr x 21"},
		{Numbers, "1984, nineteen eighty-four", "one nine eight four one nine eight four"},
		{Numbers, "six 0 zero seven 07", "six zero zero seven zero seven"},
		{Numbers, "two thousand one hundred and five and a hundred 6th", "two one zero five and a hundred 6th"},
		{Numbers, "one and twenty twelve", "one and two zero one two"},
	} {
		if got := strings.Join(c.how.Words(c.text), " "); got != c.want {
			t.Errorf("%s makes %q of %q, want %q", c.how, got, c.text, c.want)
		}
	}
}
