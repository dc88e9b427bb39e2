package kiln_test

import (
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestRandomIntegersAreNotDrawnTowardsZero(t *testing.T) {
	for name, c := range map[string]struct {
		init           kiln.Init
		mean, variance float64
	}{
		"uniform": {kiln.Uniform(-5, 5), -0.5, 99.0 / 12},
		"normal":  {kiln.Normal(3, 2), 3, 4 + 1.0/12},
	} {
		v := kiln.NewBuffer(kiln.Int32, c.init, 100_000)
		got := enginetest.Run(t, enginetest.Open(t, "cpu"), func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			x := g.Read(v).Cast(kiln.Float64)
			return []kiln.Tensor{kiln.Stack(0, x.Mean(), x.Sub(x.Mean()).Square().Mean())}
		}, nil)
		enginetest.Near(t, name, got[0], kiln.NewArray([]float64{c.mean, c.variance}), 0.02)
	}
}

func TestImpossibleDistributionsAreRefused(t *testing.T) {
	for want, init := range map[string]kiln.Init{
		"Uniform(1, 0)": kiln.Uniform(1, 0), "Uniform(0, +Inf)": kiln.Uniform(0, math.Inf(1)),
		"Normal(0, -1)": kiln.Normal(0, -1), "Normal(NaN, 1)": kiln.Normal(math.NaN(), 1),
	} {
		v := kiln.NewParam(kiln.Float32, init, 3)
		_, err := enginetest.Open(t, "cpu").Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{g.Read(v)}
		}).Run(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", want, err)
		}
	}
}
