package main

import (
	"bytes"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, "cpu"); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`right (9\d|100)\.\d%`).MatchString(out.String()) {
		t.Errorf("got: %s", &out)
	}
}

func TestBodyKeepsTheLoadedWeights(t *testing.T) {
	eng, original := enginetest.Open(t, "cpu"), newNetwork(pitches)
	save := func(model any) []byte {
		var file bytes.Buffer
		if err := eng.Save(&file, kiln.Vars(model)); err != nil {
			t.Fatal(err)
		}
		return file.Bytes()
	}
	tuned, _, err := finetune(t.Context(), eng, bytes.NewReader(save(original)))
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(save(tuned.Body), save(original.Body)) {
		t.Error("the body is not the one that was saved")
	}
}
