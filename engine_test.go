package kiln_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestZeroOptionsDoNothing(t *testing.T) {
	w := kiln.NewParam(kiln.Float32, kiln.Normal(0, 1), 3)
	eng := enginetest.Open(t, "cpu", kiln.Seed(7), kiln.OpenOption{})
	holds(t, get(t, eng, w), enginetest.Floats(t, get(t, enginetest.Open(t, "cpu", kiln.Seed(7)), w))...)
	fails(t, eng.Load(saved(t, eng, named{"a": w}), kiln.Vars(named{"b": w}), kiln.LoadOption{}),
		"missing: b", "extra: a")
}
