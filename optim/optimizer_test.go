package optim_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
)

func TestGroups(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		m := newPair()
		step := eng.Compile(m.step(optim.NewSGD(kiln.Vars(m), 1, optim.WeightDecay(0.5),
			optim.Group(func(string, *kiln.Var) bool { return true }, optim.RateFactor(0.5)),
			optim.Group(named("bias"), optim.RateFactor(2), optim.WeightDecay(0), optim.Momentum(0.5)))))
		give(t, step, 1, 1)
		m.holds(t, eng, 0.25, -1)
		give(t, step, 0, 0)
		m.holds(t, eng, 0.1875, -2)
	})
}

func TestFrozenWeightsAndBuffersStay(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		frozen, buffered := newPair(), pair{newPair().Weight, kiln.NewBuffer(kiln.Float32, kiln.Constant(1))}
		for m, vars := range map[pair]*kiln.VarSet{
			frozen: kiln.Vars(frozen).Filter(named("weight")), buffered: kiln.Vars(buffered),
		} {
			give(t, eng.Compile(m.step(optim.NewSGD(vars, 1))), 3, 3)
			m.holds(t, eng, -2, 1)
		}
	})
}

func TestUnusedParameterDoesNotDecay(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, byHand := range []bool{false, true} {
			m := newPair()
			opt := optim.NewSGD(kiln.Vars(m), 1, optim.WeightDecay(0.5), optim.ClipNorm(10), optim.LossScaling())
			enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
				grads := opt.Grad(g.Read(m.Weight))
				if byHand {
					grads, _ = optim.ClipGrads(grads, 10, 2)
				}
				opt.Apply(grads)
				return nil
			}, nil)
			m.holds(t, eng, -0.5, 1)
		}
	})
}

func TestAccumulate(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		m := newPair()
		opt := optim.NewSGD(kiln.Vars(m), 1, optim.Accumulate(2), optim.Momentum(0.5))
		step := eng.Compile(m.step(opt))
		give(t, step, 1, 0)
		m.holds(t, eng, 1, 1)
		give(t, step, 3, 2)
		m.holds(t, eng, -1, 0)
		give(t, step, 8, 0)
		m.holds(t, eng, -1, 0)
		give(t, step, 0, 0)
		m.holds(t, eng, -6, -0.5)
		holds(t, eng, stateOf(t, opt, "steps"), 2)
	})
}

func TestClipNorm(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		m := newPair()
		step := eng.Compile(m.step(optim.NewSGD(kiln.Vars(m), 1, optim.ClipNorm(1))))
		give(t, step, 0, 0)
		give(t, step, 0.3, -0.4)
		m.holds(t, eng, 0.7, 1.4)
		give(t, step, 30, -40)
		m.holds(t, eng, 0.1, 2.2)
	})
}

func TestClipGrads(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for order, norm := range map[float64]float64{1: 19, 2: 13, math.Inf(1): 12} {
			got := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
				clipped, norm := optim.ClipGrads(in, 2, order)
				return tensors{kiln.Concat(0, clipped[0], clipped[1], norm.Reshape(1))}
			}, []*kiln.Array{kiln.NewArray([]float32{3, -12}), kiln.NewArray([]float32{4})})
			enginetest.Near(t, "gradients and norm", got[0],
				kiln.NewArray([]float64{6 / norm, -24 / norm, 8 / norm, norm}), enginetest.TolF32)
		}
	})
}

func TestLossScaling(t *testing.T) {
	const tiny = 0x1p-28 // 0 in float16
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		inHalf := func(opts ...optim.Option) (pair, *optim.Optimizer, *kiln.Program) {
			m := newPair()
			opt := optim.NewSGD(kiln.Vars(m), 1/tiny, append(opts, optim.Momentum(0.5))...)
			return m, opt, eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
				opt.Minimize(kiln.Stack(0, g.Read(m.Weight), g.Read(m.Bias)).Cast(kiln.Float16).Mul(in[0]).Sum())
				return in
			})
		}
		m, _, step := inHalf()
		give(t, step, tiny, tiny)
		m.holds(t, eng, 1, 1)

		m, opt, step := inHalf(optim.LossScaling())
		scale := stateOf(t, opt, "loss_scale")
		give(t, step, tiny, tiny)
		m.holds(t, eng, 0, 0)
		give(t, step, tiny, 2) // which overflows once it is scaled
		m.holds(t, eng, 0, 0)
		holds(t, eng, scale, 32768)

		must(t, eng.Set(stateOf(t, opt, "good_steps"), kiln.Scalar(1998)))
		give(t, step, 0, 0)
		m.holds(t, eng, -0.5, -0.5)
		holds(t, eng, scale, 32768)
		give(t, step, 0, 0)
		holds(t, eng, scale, 65536)
		holds(t, eng, stateOf(t, opt, "steps"), 3)
	})
}

func TestOverflowSkipsAWholeAccumulatedUpdate(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		m := newPair()
		step := eng.Compile(m.step(optim.NewSGD(kiln.Vars(m), 1, optim.LossScaling(), optim.Accumulate(2),
			optim.ClipNorm(100))))
		for _, grad := range []float64{math.NaN(), 1, 1, math.Inf(-1), 2, 4} {
			give(t, step, grad, 1)
		}
		m.holds(t, eng, -2, 0)
	})
}

func TestSchedulesAndRatesCompileNothing(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, c := range []struct {
			opts    []optim.Option
			factors []float64
		}{
			{options(optim.WithSchedule(optim.WarmUp(4))), []float64{0.25, 0.5, 0.75, 1, 1}},
			{options(optim.WithSchedule(optim.Cosine(3, 0.2))), []float64{1, 0.8, 0.4, 0.2, 0.2}},
			{
				options(optim.WithSchedule(optim.Steps(2, 0.5)), optim.WithSchedule(optim.WarmUp(2))),
				[]float64{0.5, 1, 0.5, 0.5, 0.25},
			},
		} {
			m, traces, want := newPair(), 0, 1.0
			opt := optim.NewSGD(kiln.Vars(m), 0, c.opts...)
			step := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
				traces++
				return m.step(opt)(g, in...)
			})
			for i, factor := range c.factors {
				must(t, eng.Set(opt.Rate(), kiln.Scalar(i+1)))
				give(t, step, 1, 0)
				want -= float64(i+1) * factor
				m.holds(t, eng, want, 1)
			}
			if traces != 1 {
				t.Errorf("%d traces", traces)
			}
		}
	})
}

func TestStateLoadsBeforeTheFirstStep(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		start := func() (*kiln.VarSet, *kiln.Program) {
			m := newPair()
			opt := optim.NewAdamW(kiln.Vars(m), rate, optim.Accumulate(2), optim.WithSchedule(optim.WarmUp(10)))
			return kiln.Vars(map[string]any{"model": m, "optim": opt.State()}), eng.Compile(m.step(opt))
		}
		run := func(step *kiln.Program, grads ...float64) {
			for _, grad := range grads {
				give(t, step, grad, 1)
			}
		}
		all, step := start()
		run(step, 3, -1, 2) // stops in the middle of an update
		var checkpoint, unbroken, continued bytes.Buffer
		must(t, eng.Save(&checkpoint, all))
		run(step, 5, -4, 1)
		must(t, eng.Save(&unbroken, all))

		all, step = start()
		must(t, eng.Load(&checkpoint, all))
		run(step, 5, -4, 1)
		must(t, eng.Save(&continued, all))
		if !bytes.Equal(unbroken.Bytes(), continued.Bytes()) {
			t.Errorf("the run ended with\n%q\nand its continuation with\n%q", &unbroken, &continued)
		}
	})
}

func TestStateNames(t *testing.T) {
	m := newPair()
	for _, c := range []struct {
		vars *kiln.VarSet
		want []string
	}{
		{
			kiln.Vars(m), []string{
				"bias.exp_avg", "bias.exp_avg_sq", "bias.skipped", "rate", "steps", "weight.exp_avg",
				"weight.exp_avg_sq", "weight.skipped",
			},
		},
		{kiln.Vars(m.Weight), []string{"exp_avg", "exp_avg_sq", "rate", "skipped", "steps"}},
	} {
		var got []string
		for name := range optim.NewAdam(c.vars, rate).State().All() {
			got = append(got, name)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestOneOptimizerServesSeveralEngines(t *testing.T) {
	m := newPair()
	opt := optim.NewSGD(kiln.Vars(m), 1, optim.Momentum(0.5))
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		step := eng.Compile(m.step(opt))
		give(t, step, 1, 2)
		give(t, step, 0, 0)
		m.holds(t, eng, -0.5, -2)
	})
}

// signum is an optimizer of a user's: it steps by the sign of the momentum.
type signum struct {
	params   *kiln.VarSet
	momentum map[string]*kiln.Var
}

func newSignum(vars *kiln.VarSet) *signum {
	s := &signum{vars.Params(), map[string]*kiln.Var{}}
	for name, param := range s.params.All() {
		s.momentum[name] = kiln.NewBuffer(param.DType(), kiln.Init{}, param.Shape()...)
	}
	return s
}

func (s *signum) minimize(loss kiln.Tensor) {
	g, grads := loss.Graph(), kiln.Grad(loss, s.params)
	for name, param := range s.params.All() {
		momentum := s.momentum[name]
		g.Assign(momentum, g.Read(momentum).Mul(0.5).Add(grads[0]))
		g.Assign(param, g.Read(param).Sub(g.Read(momentum).Sign().Mul(rate)))
		grads = grads[1:]
	}
}

func TestUsersOwnOptimizer(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		m := newPair()
		opt := newSignum(kiln.Vars(m))
		step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			opt.minimize(m.loss(in[0]))
			return nil
		})
		give(t, step, 8, -1)
		give(t, step, -1, 3)
		m.holds(t, eng, 0.5, 1)
		holds(t, eng, opt.momentum["weight"], 3)
	})
}
