package kiln_test

import (
	"io"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

type base struct{ Gain *kiln.Var }

type ring struct {
	W    *kiln.Var
	Next *ring
}

func TestVarsNames(t *testing.T) {
	loop := &ring{W: param(1), Next: &ring{W: param(2)}}
	loop.Next.Next = loop
	tied := param(1)
	for want, model := range map[string]any{
		"0.weight 0.bias 2.weight": nn.Sequential{nn.NewLinear(2, 2), nn.ReLU, nn.NewLinear(2, 2, nn.NoBias())},
		"running_mean qkv out_proj2 rnn_cell": struct{ RunningMean, QKV, OutProj2, RNNCell, Absent *kiln.Var }{
			param(1), param(1), param(1), param(1), nil},
		"fc1.weight gain": struct {
			First   *nn.Linear `kiln:"fc1"`
			Inner   base       `kiln:",inline"`
			Teacher *kiln.Var  `kiln:"-"`
			scratch *kiln.Var  `kiln:"-"`
		}{nn.NewLinear(1, 1, nn.NoBias()), base{param(1)}, param(1), param(1)},
		"gain blocks.0.gain blocks.1.gain": &struct {
			base
			Blocks [2]any
		}{base{param(1)}, [2]any{base{param(1)}, &base{param(1)}}},
		"a b c":       map[string]*kiln.Var{"c": param(1), "a": param(1), "b": param(1)},
		"-1 2 10":     map[int]*kiln.Var{10: param(1), 2: param(1), -1: param(1)},
		"2 10":        map[uint]*kiln.Var{10: param(1), 2: param(1)},
		"model.gain":  map[string]*kiln.VarSet{"model": kiln.Vars(base{param(1)})},
		"w next.w":    loop,
		"embed other": struct{ Embed, Other, Head *kiln.Var }{tied, param(1), tied},
		"":            nil,
	} {
		vars := kiln.Vars(model)
		if got := names(vars); got != want || vars.Err() != nil {
			t.Errorf("got %q and error %v, want %q", got, vars.Err(), want)
		}
	}
}

func TestParamsLeavesOutBuffers(t *testing.T) {
	vars := kiln.Vars(struct{ Mean, Scale *kiln.Var }{kiln.NewBuffer(kiln.Float32, kiln.Init{}, 2), param(1)})
	if got := names(vars.Params()); got != "scale" || vars.Len() != 2 {
		t.Errorf("the parameters are %q, of %d variables", got, vars.Len())
	}
}

func TestVarsErrors(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	for want, model := range map[string]any{
		".hidden holds a variable": struct{ hidden *kiln.Var }{param(1)},
		".layers holds a variable": struct{ layers map[string]nn.Layer }{map[string]nn.Layer{"a": nn.NewLinear(1, 1)}},
		`two variables are named "gain"`: struct {
			base
			Other *kiln.Var `kiln:"gain"`
		}{base{param(1)}, param(1)},
		"hold it as a *Var":       &struct{ W kiln.Var }{},
		"make one with NewParam":  base{new(kiln.Var)},
		"must be a float":         kiln.NewParam(kiln.Int32, kiln.Init{}, 1),
		"initial value is f32[2]": kiln.NewParam(kiln.Float32, kiln.Values(vector(1, 2)), 3),
		"-3":                      nn.NewLinear(-3, 2),
	} {
		line := nextLine()
		vars := kiln.Vars(model)
		fails(t, vars.Err(), line, want)
		fails(t, eng.Save(io.Discard, vars.Params()), want)
		fails(t, eng.Copy(vars, eng, vars), want)
		_, err := kiln.Clone(model)
		fails(t, err, want)
	}
}

func TestParameterInAClosureIsAnError(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		line := nextLine()
		hidden := kiln.NewParam(kiln.Float32, kiln.Constant(2), 2)
		model := nn.Sequential{nn.NewLinear(2, 2), nn.Func(func(x kiln.Tensor) kiln.Tensor { return x.Mul(hidden) })}
		opt := optim.NewSGD(kiln.Vars(model), 0.1)
		fails(t, attempt(eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor {
			opt.Minimize(model.Forward(x).Sum())
			return x
		})), vector(1, 2)), line, "closure")

		enginetest.Run(t, eng, unary(model.Forward), arrays(vector(1, 2)))
		fails(t, eng.Save(io.Discard, kiln.Vars(model)), line, "would lack a weight")
	})
}

func TestTiedWeightsSumTheirGradients(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		w := param(3, 4)
		model := struct{ A, B *kiln.Var }{w, w}
		opt := optim.NewSGD(kiln.Vars(model), 0.25)
		enginetest.Run(t, eng, unary(func(x kiln.Tensor) kiln.Tensor {
			opt.Minimize(x.Mul(model.A).Mul(model.B).Sum())
			return x
		}), arrays(vector(1, 1)))
		holds(t, get(t, eng, w), 1.5, 2)
	})
}

func TestInitialValuesFollowTheSeedAlone(t *testing.T) {
	vars := kiln.Vars(nn.Sequential{nn.NewLinear(4, 4), nn.NewEmbedding(4, 4)})
	want := snapshot(t, enginetest.Open(t, "cpu"), vars)
	if slices.Equal(want, snapshot(t, enginetest.Open(t, "cpu", kiln.Seed(1)), vars)) {
		t.Error("another seed gives the same weights")
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		if got := snapshot(t, eng, vars); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestInitialValueFromTheSameEngine(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		onDevice := upload(t, eng, vector(1, 2))
		v := kiln.NewParam(kiln.Float32, kiln.Values(onDevice), 2)
		holds(t, get(t, eng, v), 1, 2)

		queued, err := eng.Compile(accumulateInto(v)).Run(t.Context(), vector(1, 1))
		must(t, err)
		holds(t, get(t, eng, kiln.NewBuffer(kiln.Float64, kiln.Values(queued[0]), 2)), 2, 3)
	})
}
