package optim

import (
	"errors"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/optset"
)

// An Option configures an optimizer. Each optimizer lists its own; all of them also have [WeightDecay], [Group],
// [WithSchedule], [ClipNorm], [Accumulate] and [LossScaling]. Any other, or a value that makes no sense, is an error
// from the first run that uses the optimizer.
type Option optset.Option[settings]

func option(name string, valid bool, set func(*settings)) Option {
	return optset.New[Option](name, optset.Require(valid, "its value is out of range"), set)
}

var (
	groupOptions = []string{"WeightDecay", "RateFactor"}
	wholeOptions = []string{"Group", "WithSchedule", "ClipNorm", "Accumulate", "LossScaling"}
)

type settings struct {
	momentum, dampening, decay  float64
	beta1, beta2, epsilon       float64
	rateFactor, rateDecay       float64
	firstSum                    float64
	nesterov, amsgrad, centered bool

	groups    []group
	schedules []Schedule
	clip      float64
	every     int
	scaling   bool
}

type group struct {
	match   func(name string, v *kiln.Var) bool
	options []Option
}

func (s *settings) check() error {
	switch {
	case s.nesterov && (s.momentum == 0 || s.dampening != 0):
		return errors.New("the option Nesterov needs Momentum, and no Dampening")
	case s.dampening != 0 && s.momentum == 0:
		return errors.New("the option Dampening needs Momentum")
	}
	return nil
}

func amount(x float64) bool { return 0 <= x && x <= math.MaxFloat32 }

func fraction(x float64) bool { return 0 <= x && x < 1 }

// Momentum keeps this share of the last step's direction.
func Momentum(m float64) Option {
	return option("Momentum", amount(m), func(s *settings) { s.momentum = m })
}

// Dampening leaves this share of each gradient but the first out of the momentum.
func Dampening(d float64) Option {
	return option("Dampening", 0 <= d && d <= 1, func(s *settings) { s.dampening = d })
}

// Nesterov looks one step of momentum ahead.
func Nesterov() Option { return option("Nesterov", true, func(s *settings) { s.nesterov = true }) }

// WeightDecay adds this share of each parameter to its gradient or, in AdamW, takes it off directly.
func WeightDecay(d float64) Option {
	return option("WeightDecay", amount(d), func(s *settings) { s.decay = d })
}

// Betas sets how slowly Adam's averages of the gradient and its square change. The defaults are 0.9 and 0.999.
func Betas(first, second float64) Option {
	return option("Betas", fraction(first) && fraction(second), func(s *settings) { s.beta1, s.beta2 = first, second })
}

// Epsilon sets what is added to a divisor to keep it from 0. The default is 1e-8, and 1e-10 for Adagrad.
func Epsilon(e float64) Option {
	return option("Epsilon", amount(e), func(s *settings) { s.epsilon = e })
}

// AMSGrad divides by the greatest average of the squared gradient so far, rather than the latest.
func AMSGrad() Option { return option("AMSGrad", true, func(s *settings) { s.amsgrad = true }) }

// Alpha sets how slowly RMSprop's average of the squared gradient changes. The default is 0.99.
func Alpha(a float64) Option { return option("Alpha", fraction(a), func(s *settings) { s.beta2 = a }) }

// Centered makes RMSprop divide by the gradient's deviation rather than its root mean square.
func Centered() Option { return option("Centered", true, func(s *settings) { s.centered = true }) }

// RateDecay divides Adagrad's rate by 1 + d times the number of steps so far.
func RateDecay(d float64) Option {
	return option("RateDecay", amount(d), func(s *settings) { s.rateDecay = d })
}

// InitialSum sets where Adagrad's sum of squared gradients starts.
func InitialSum(x float64) Option {
	return option("InitialSum", amount(x), func(s *settings) { s.firstSum = x })
}

// Group gives the parameters that match options of their own: those of the update rule, [WeightDecay] and
// [RateFactor]. Where several groups match, later ones win.
func Group(match func(name string, v *kiln.Var) bool, opts ...Option) Option {
	return option("Group", match != nil, func(s *settings) { s.groups = append(s.groups, group{match, opts}) })
}

// RateFactor multiplies the learning rate, for a [Group].
func RateFactor(f float64) Option {
	return option("RateFactor", amount(f), func(s *settings) { s.rateFactor = f })
}

// WithSchedule multiplies the learning rate by a schedule. If it is given several times, all of them apply.
func WithSchedule(schedule Schedule) Option {
	return option("WithSchedule", schedule != nil, func(s *settings) { s.schedules = append(s.schedules, schedule) })
}

// ClipNorm applies [ClipGrads], with the Euclidean norm, before each update.
func ClipNorm(limit float64) Option {
	return option("ClipNorm", limit > 0, func(s *settings) { s.clip = limit })
}

// Accumulate makes only every n-th call an update, by the mean of those n gradients. [Optimizer.Flush] makes one
// sooner.
func Accumulate(n int) Option { return option("Accumulate", n >= 1, func(s *settings) { s.every = n }) }

// LossScaling keeps small gradients from vanishing in Float16, by taking them of a multiple of the loss.
// The multiple starts at 65536. An update whose gradients are not finite is skipped and halves it, and 2000 good
// ones in a row double it.
func LossScaling() Option { return option("LossScaling", true, func(s *settings) { s.scaling = true }) }
