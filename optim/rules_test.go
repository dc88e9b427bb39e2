package optim_test

import (
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
)

const rate = 0.25

// A rule is an update as PyTorch's documentation states it: the new weight, from the gradient of step n = 1, 2, ...
type rule func(w, grad, n float64) float64

func sgd(momentum, dampening, decay float64, nesterov bool) rule {
	var buffer float64
	return func(w, grad, n float64) float64 {
		grad += decay * w
		buffer = momentum*buffer + (1-dampening)*grad
		if n == 1 {
			buffer = grad
		}
		if nesterov {
			return w - rate*(grad+momentum*buffer)
		}
		return w - rate*buffer
	}
}

func adam(beta1, beta2, epsilon, l2, decay float64, amsgrad bool) rule {
	var mean, square, used float64
	return func(w, grad, n float64) float64 {
		grad += l2 * w
		mean, square = beta1*mean+(1-beta1)*grad, beta2*square+(1-beta2)*grad*grad
		used = max(used, square)
		if !amsgrad {
			used = square
		}
		return w*(1-rate*decay) - rate*mean/(1-math.Pow(beta1, n))/(math.Sqrt(used/(1-math.Pow(beta2, n)))+epsilon)
	}
}

func rmsprop(alpha, epsilon, momentum, decay float64, centered bool) rule {
	var mean, square, buffer float64
	return func(w, grad, _ float64) float64 {
		grad += decay * w
		square = alpha*square + (1-alpha)*grad*grad
		if centered {
			mean = alpha*mean + (1-alpha)*grad
		}
		buffer = momentum*buffer + grad/(math.Sqrt(square-mean*mean)+epsilon)
		return w - rate*buffer
	}
}

func adagrad(sum, rateDecay, epsilon, decay float64) rule {
	return func(w, grad, n float64) float64 {
		grad += decay * w
		sum += grad * grad
		return w - rate/(1+(n-1)*rateDecay)*grad/(math.Sqrt(sum)+epsilon)
	}
}

func options(opts ...optim.Option) []optim.Option { return opts }

func TestEachOptionOfEachRule(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		decay, epsilon, momentum := optim.WeightDecay(0.2), optim.Epsilon(0.5), optim.Momentum(0.8)
		cases := []struct {
			name string
			make constructor
			opts []optim.Option
			want rule
		}{
			{"SGD", optim.NewSGD, nil, sgd(0, 0, 0, false)},
			{"SGD Momentum WeightDecay", optim.NewSGD, options(momentum, decay), sgd(0.8, 0, 0.2, false)},
			{"SGD Dampening", optim.NewSGD, options(momentum, optim.Dampening(0.3)), sgd(0.8, 0.3, 0, false)},
			{"SGD Nesterov", optim.NewSGD, options(momentum, optim.Nesterov(), decay), sgd(0.8, 0, 0.2, true)},
			{"Adam", optim.NewAdam, nil, adam(0.9, 0.999, 1e-8, 0, 0, false)},
			{
				"Adam Betas Epsilon WeightDecay", optim.NewAdam, options(optim.Betas(0, 0.6), epsilon, decay),
				adam(0, 0.6, 0.5, 0.2, 0, false),
			},
			{
				"Adam AMSGrad", optim.NewAdam, options(optim.Betas(0.5, 0.6), optim.AMSGrad()),
				adam(0.5, 0.6, 1e-8, 0, 0, true),
			},
			{"AdamW", optim.NewAdamW, nil, adam(0.9, 0.999, 1e-8, 0, 0.01, false)},
			{"AdamW WeightDecay", optim.NewAdamW, options(decay), adam(0.9, 0.999, 1e-8, 0, 0.2, false)},
			{"RMSprop", optim.NewRMSprop, nil, rmsprop(0.99, 1e-8, 0, 0, false)},
			{
				"RMSprop with all", optim.NewRMSprop,
				options(optim.Alpha(0.7), epsilon, momentum, decay, optim.Centered()),
				rmsprop(0.7, 0.5, 0.8, 0.2, true),
			},
			{"Adagrad", optim.NewAdagrad, nil, adagrad(0, 0, 1e-10, 0)},
			{
				"Adagrad with all", optim.NewAdagrad,
				options(optim.InitialSum(2), optim.RateDecay(0.4), epsilon, decay), adagrad(2, 0.4, 0.5, 0.2),
			},
		}
		weights, opts := make([]*kiln.Var, len(cases)), make([]*optim.Optimizer, len(cases))
		for i, c := range cases {
			weights[i] = kiln.NewParam(kiln.Float32, kiln.Constant(1))
			opts[i] = c.make(kiln.Vars(weights[i]), rate, c.opts...)
		}
		step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			for i, opt := range opts {
				opt.Minimize(in[0].Mul(weights[i]))
			}
			return nil
		})
		grads := []float64{3, -0.5, 0.25, 0, 2}
		for _, grad := range grads {
			enginetest.Call(t, step, kiln.Scalar(float32(grad)))
		}
		for i, c := range cases {
			want := 1.0
			for n, grad := range grads {
				want = c.want(want, grad, float64(n+1))
			}
			t.Run(c.name, func(t *testing.T) { holds(t, eng, weights[i], want) })
		}
	})
}

func TestWrongOptionsAreErrors(t *testing.T) {
	eng, m := enginetest.Open(t, "cpu"), newPair()
	vars, nan, inf := kiln.Vars(m), math.NaN(), math.Inf(1)
	withSGD := func(opts ...optim.Option) *optim.Optimizer { return optim.NewSGD(vars, rate, opts...) }
	for want, opts := range map[string][]*optim.Optimizer{
		"no option Betas": {withSGD(optim.Betas(0.5, 0.5)), optim.NewRMSprop(vars, rate, optim.Betas(0.5, 0.5))},
		"no option Momentum": {
			optim.NewAdamW(vars, rate, optim.Momentum(0.5)), optim.NewAdagrad(vars, rate, optim.Momentum(0.5)),
		},
		"no option ClipNorm": {withSGD(optim.Group(named("bias"), optim.ClipNorm(1)))},
		"out of range": {
			withSGD(optim.Momentum(-1)), withSGD(optim.Momentum(nan)), withSGD(optim.Momentum(inf)),
			withSGD(optim.Dampening(2)),
			withSGD(optim.WeightDecay(-1)), withSGD(optim.WeightDecay(inf)), withSGD(optim.RateFactor(inf)),
			withSGD(optim.ClipNorm(0)), withSGD(optim.Accumulate(0)), withSGD(optim.WithSchedule(nil)),
			withSGD(optim.Group(nil)),
			withSGD(optim.Group(named("bias"), optim.RateFactor(-1))),
			optim.NewAdam(vars, rate, optim.Betas(0.9, 1)), optim.NewAdam(vars, rate, optim.Epsilon(-1)),
			optim.NewRMSprop(vars, rate, optim.Alpha(1)),
			optim.NewAdagrad(vars, rate, optim.InitialSum(-1)), optim.NewAdagrad(vars, rate, optim.RateDecay(inf)),
		},
		"needs Momentum": {
			withSGD(optim.Nesterov()), withSGD(optim.Dampening(0.5)),
			withSGD(optim.Momentum(0.5), optim.Nesterov(), optim.Dampening(0.5)),
		},
		"matches no parameter": {withSGD(optim.Group(named("bais")))},
		"learning rate":        {optim.NewSGD(vars, -1), optim.NewSGD(vars, nan), optim.NewSGD(vars, inf)},
		"no parameters":        {optim.NewSGD(kiln.Vars(kiln.NewBuffer(kiln.Float32, kiln.Init{})), rate)},
		"variables is nil":     {optim.NewSGD(nil, rate)},
		"unexported field":     {optim.NewSGD(kiln.Vars(struct{ m pair }{m}), rate)},
		"depends on none":      {optim.NewSGD(kiln.Vars(newPair()), rate)},
		"at least 1 step": {
			withSGD(optim.WithSchedule(optim.WarmUp(0))), withSGD(optim.WithSchedule(optim.Cosine(0, 0))),
			withSGD(optim.WithSchedule(optim.Steps(-1, 0.5))),
		},
	} {
		for i, opt := range opts {
			_, err := eng.Compile(m.step(opt)).Run(t.Context(), kiln.NewArray([]float32{1, 1}))
			if err == nil || !strings.Contains(err.Error(), want) ||
				!strings.HasPrefix(err.Error(), "helpers_test.go:") {
				t.Errorf("case %d of %q: got %v", i, want, err)
			}
		}
	}
}

func TestApplyChecksItsGradients(t *testing.T) {
	eng, opt := enginetest.Open(t, "cpu"), optim.NewSGD(kiln.Vars(newPair()), rate)
	for want, count := range map[string]int{"1 gradients for 2 parameters": 1, "gradient 0 has shape [3]": 2} {
		_, err := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			opt.Apply(tensors{in[0], in[0]}[:count])
			return nil
		}).Run(t.Context(), enginetest.Random(1, 3))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestZeroOptionDoesNothing(t *testing.T) {
	eng, m := enginetest.Open(t, "cpu"), newPair()
	give(t, eng.Compile(m.step(optim.NewSGD(kiln.Vars(m), 0.5, optim.Option{}))), 1, 4)
	m.holds(t, eng, 0.5, -1)
}
