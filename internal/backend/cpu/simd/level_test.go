package simd

import (
	"strings"
	"testing"
)

func TestChooseLevel(t *testing.T) {
	for _, c := range []struct{ have, limit, want string }{
		{"go avx2 avx512", "", "avx512"},
		{"go avx2 avx512", "avx2", "avx2"},
		{"go avx2 avx512", "go", "go"},
		{"go avx2", "avx512", "avx2"},
		{"go", "avx2", "go"},
		{"go neon", "avx2", "neon"},
		{"go avx2", "neon", "go"},
		{"go avx2", "sse", "avx2"},
	} {
		var have []*level
		for name := range strings.FieldsSeq(c.have) {
			have = append(have, &level{name: name})
		}
		got, err := chooseLevel(have, c.limit)
		if got.name != c.want || (err != nil) != (c.limit == "sse") {
			t.Errorf("%+v: got %s and error %v", c, got.name, err)
		}
		if err != nil && !strings.Contains(err.Error(), `KILN_SIMD is "sse"`) {
			t.Errorf("the error does not name the setting: %v", err)
		}
	}
}

func TestLevelNamesTheOneInUse(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		if name, _ := Level(); !strings.HasSuffix(t.Name(), "/"+name) {
			t.Errorf("Level() = %q", name)
		}
	})
}
