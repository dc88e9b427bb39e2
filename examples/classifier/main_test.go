package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, "cpu", "", 4); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`epoch 4: .* accuracy (9\d|100)\.\d%\n$`).MatchString(out.String()) {
		t.Errorf("got:\n%s", &out)
	}
}
