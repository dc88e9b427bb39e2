package kiln_test

import (
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestCheckedNamesWhatMadeAnInfinity(t *testing.T) {
	type tensor = kiln.Tensor
	inScan := func(x tensor) tensor {
		_, ys := kiln.Scan(nil, []tensor{x}, func(_, x []tensor) (next, y []tensor) {
			return nil, []tensor{x[0].Exp().Sin()}
		})
		return ys[0]
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, c := range []struct {
			want string
			f    func(x tensor) tensor
		}{
			{"Exp made an infinity in row 1", func(x tensor) tensor { y := x.Exp(); return y.Sub(y) }},
			{"Mul made an infinity in row 1", func(x tensor) tensor { return x.Mul(1e36).Add(1).Sum() }},
			{"Cast made an infinity", func(x tensor) tensor { return x.Mul(100).Cast(kiln.Float16) }},
			{"Log made an infinity in row 0", func(x tensor) tensor { return x.Log().Neg().Mean() }},
			{"MatMul made an infinity", func(x tensor) tensor { return x.Mul(1e30).MatMul(x.Mul(1e30)) }},
			{"Exp made an infinity in row 1", inScan},
			{"Sqrt made a NaN in row 0", func(x tensor) tensor { return x.Sub(1).Sqrt() }},
			{"", func(x tensor) tensor { return x.Exp().Add(1).Reciprocal() }},
			{"", func(x tensor) tensor { return kiln.Where(x.Equal(0), math.Inf(-1), x).LogSoftmax(0) }},
			{"", func(x tensor) tensor { return nn.SiLU.Forward(x.Log().Softmax(0).Sub(x)) }},
		} {
			p := eng.Compile(func(_ *kiln.Graph, in ...tensor) []tensor { return []tensor{c.f(in[0])} }, kiln.Checked())
			_, err := p.Run(t.Context(), kiln.NewArray([]float32{0, 1000}))
			switch {
			case c.want == "" && err == nil:
			case c.want == "" || err == nil || !strings.Contains(err.Error(), c.want) ||
				!strings.HasPrefix(err.Error(), "checked_test.go"):
				t.Errorf("got %v, want %q", err, c.want)
			}
		}
	})
}

func TestCheckedNamesAnInfinityInTheData(t *testing.T) {
	p := enginetest.Open(t, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{in[0].Add(1).Softmax(0), in[0].Neg()}
	}, kiln.Checked())
	enginetest.Call(t, p, kiln.NewArray([]float64{1, math.Inf(-1)}))
	_, err := p.Run(t.Context(), kiln.NewArray([]float64{1, math.Inf(1)}))
	if err == nil || !strings.HasSuffix(err.Error(), "input 0 has an infinity in row 1") {
		t.Error(err)
	}
}
