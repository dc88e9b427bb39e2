package optim

import (
	"math"

	"github.com/kiln/kiln"
)

// decayed returns the gradient with the L2 penalty's added.
func (u update) decayed() kiln.Tensor {
	if u.decay == 0 {
		return u.grad
	}
	return u.grad.Add(u.value.Mul(u.decay))
}

// average moves a slot towards x, keeping the given share of its old value.
func (u update) average(slot string, keep float64, x kiln.Tensor) kiln.Tensor {
	return u.set(slot, u.get(slot).Mul(keep).Add(x.Mul(1-keep)))
}

// slotsIf returns the slots whose conditions hold, each starting at 0.
func slotsIf(conditions map[string]bool) map[string]float64 {
	slots := map[string]float64{}
	for name, wanted := range conditions {
		if wanted {
			slots[name] = 0
		}
	}
	return slots
}

// NewSGD returns stochastic gradient descent on the parameters among vars.
// Its own options are [Momentum], [Dampening] and [Nesterov].
func NewSGD(vars *kiln.VarSet, rate float64, opts ...Option) *Optimizer {
	return newOptimizer(rule{
		name: "SGD", options: []string{"Momentum", "Dampening", "Nesterov"}, step: sgd,
		counts: func(s settings) bool { return s.dampening != 0 },
		slots: func(s settings) map[string]float64 {
			return slotsIf(map[string]bool{"momentum_buffer": s.momentum != 0})
		},
	}, vars, rate, opts)
}

func sgd(u update) kiln.Tensor {
	direction := u.decayed()
	if u.momentum != 0 {
		grad, kept := direction, direction
		if u.dampening != 0 {
			kept = grad.Mul(kiln.Where(u.count.Equal(1), 1.0, 1-u.dampening))
		}
		direction = u.set("momentum_buffer", u.get("momentum_buffer").Mul(u.momentum).Add(kept))
		if u.nesterov {
			direction = grad.Add(direction.Mul(u.momentum))
		}
	}
	return u.value.Sub(direction.Mul(u.rate))
}

func adamRule(name string, decay float64, step func(update) kiln.Tensor) rule {
	return rule{
		name: name, options: []string{"Betas", "Epsilon", "AMSGrad"}, step: step,
		counts:   func(settings) bool { return true },
		defaults: settings{beta1: 0.9, beta2: 0.999, epsilon: 1e-8, decay: decay},
		slots: func(s settings) map[string]float64 {
			return slotsIf(map[string]bool{"exp_avg": true, "exp_avg_sq": true, "max_exp_avg_sq": s.amsgrad})
		},
	}
}

// NewAdam returns the Adam optimizer of the parameters among vars.
// Its own options are [Betas], [Epsilon] and [AMSGrad].
func NewAdam(vars *kiln.VarSet, rate float64, opts ...Option) *Optimizer {
	return newOptimizer(adamRule("Adam", 0, func(u update) kiln.Tensor {
		return u.value.Sub(adam(u, u.decayed()))
	}), vars, rate, opts)
}

// NewAdamW is [NewAdam] with [WeightDecay], 0.01 by default, applied to the parameters rather than the gradients.
func NewAdamW(vars *kiln.VarSet, rate float64, opts ...Option) *Optimizer {
	return newOptimizer(adamRule("AdamW", 0.01, func(u update) kiln.Tensor {
		return u.value.Mul(u.rate.Mul(-u.decay).Add(1)).Sub(adam(u, u.grad))
	}), vars, rate, opts)
}

// adam returns what to take off the parameter.
func adam(u update, grad kiln.Tensor) kiln.Tensor {
	mean, square := u.average("exp_avg", u.beta1, grad), u.average("exp_avg_sq", u.beta2, grad.Square())
	if u.amsgrad {
		square = u.set("max_exp_avg_sq", u.get("max_exp_avg_sq").Maximum(square))
	}
	unbias := func(beta float64) kiln.Tensor { // 1 / (1 - beta^count)
		return u.count.Mul(math.Log(beta)).Expm1().Neg().Reciprocal().Cast(grad.DType())
	}
	return mean.Mul(u.rate.Mul(unbias(u.beta1))).Div(square.Mul(unbias(u.beta2)).Sqrt().Add(u.epsilon))
}

// NewRMSprop returns the RMSprop optimizer of the parameters among vars.
// Its own options are [Alpha], [Epsilon], [Momentum] and [Centered].
func NewRMSprop(vars *kiln.VarSet, rate float64, opts ...Option) *Optimizer {
	return newOptimizer(rule{
		name: "RMSprop", options: []string{"Alpha", "Epsilon", "Momentum", "Centered"}, step: rmsprop,
		defaults: settings{beta2: 0.99, epsilon: 1e-8},
		slots: func(s settings) map[string]float64 {
			return slotsIf(map[string]bool{
				"square_avg": true, "grad_avg": s.centered, "momentum_buffer": s.momentum != 0,
			})
		},
	}, vars, rate, opts)
}

func rmsprop(u update) kiln.Tensor {
	grad := u.decayed()
	spread := u.average("square_avg", u.beta2, grad.Square())
	if u.centered {
		spread = spread.Sub(u.average("grad_avg", u.beta2, grad).Square()).Maximum(0)
	}
	direction := grad.Div(spread.Sqrt().Add(u.epsilon))
	if u.momentum != 0 {
		direction = u.set("momentum_buffer", u.get("momentum_buffer").Mul(u.momentum).Add(direction))
	}
	return u.value.Sub(direction.Mul(u.rate))
}

// NewAdagrad returns the Adagrad optimizer of the parameters among vars.
// Its own options are [RateDecay], [InitialSum] and [Epsilon].
func NewAdagrad(vars *kiln.VarSet, rate float64, opts ...Option) *Optimizer {
	return newOptimizer(rule{
		name: "Adagrad", options: []string{"RateDecay", "InitialSum", "Epsilon"}, step: adagrad,
		counts:   func(s settings) bool { return s.rateDecay != 0 },
		defaults: settings{epsilon: 1e-10},
		slots:    func(s settings) map[string]float64 { return map[string]float64{"sum": s.firstSum} },
	}, vars, rate, opts)
}

func adagrad(u update) kiln.Tensor {
	grad := u.decayed()
	sum := u.set("sum", u.get("sum").Add(grad.Square()))
	rate := u.rate
	if u.rateDecay != 0 {
		rate = rate.Div(u.count.Sub(1).Mul(u.rateDecay).Add(1).Cast(grad.DType()))
	}
	return u.value.Sub(grad.Mul(rate).Div(sum.Sqrt().Add(u.epsilon)))
}
