package main

import (
	"strings"
	"testing"
)

func TestWorkersLearnTheWave(t *testing.T) {
	var one, three strings.Builder
	if err := asProcess(t.Context(), &one, "cpu"); err != nil ||
		!strings.Contains(one.String(), "examples 9600  loss 0.00") {
		t.Errorf("alone: error %v after:\n%s", err, &one)
	}
	if err := asGoroutines(t.Context(), &three, "cpu", 3); err != nil ||
		!strings.Contains(three.String(), "examples 28800  loss 0.00") {
		t.Errorf("as three: error %v after:\n%s", err, &three)
	}
}
