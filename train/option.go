package train

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/optset"
)

// An Option configures [Fit] or [Evaluate]. Hooks and compile options add up; of any other, the last one counts.
type Option struct{ o optset.Option[config] }

type config struct {
	epochs     int
	seed       uint64
	validation data.Source
	halving    *halving
	patience   int
	compile    []kiln.CompileOption
	logger     *slog.Logger
	afterEpoch []func(Report) error
	progress   []func(Progress)
	interval   time.Duration // between looks at the totals
}

func option(name string, set func(*config) error) Option { return Option{optset.New(name, set)} }

func configure(function string, opts []Option, allowed ...string) (*config, error) {
	c := &config{epochs: 1, interval: 500 * time.Millisecond}
	for _, opt := range opts {
		if err := opt.o.Apply(c, function, allowed...); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func refuseNil(isNil bool) error {
	if isNil {
		return errors.New("its argument is nil")
	}
	return nil
}

// Epochs sets the greatest number of epochs. The default is 1.
func Epochs(n int) Option {
	return option("Epochs", func(c *config) error {
		c.epochs = n
		return optset.Positive(n)
	})
}

// Seed sets the seed with which sources are opened. The default is 0.
func Seed(seed uint64) Option {
	return option("Seed", func(c *config) error {
		c.seed = seed
		return nil
	})
}

// Validate scores the model on src after every epoch, in inference mode. With [Halving] it does so before the
// first one too.
func Validate(src data.Source) Option {
	return option("Validate", func(c *config) error {
		c.validation = src
		return refuseNil(src == nil)
	})
}

// EarlyStop ends training after patience epochs in a row that did not lower the validation loss. However training
// ends, the model is left with its best weights. It needs [Validate].
func EarlyStop(patience int) Option {
	return option("EarlyStop", func(c *config) error {
		c.patience = patience
		return optset.Positive(patience)
	})
}

// Halving is the schedule of Kaldi's nnet1 recipes, which use 0.01 and 0.001. It needs [Validate].
//
// An epoch that does not lower the validation loss is thrown away: the model goes back to its best weights.
// An epoch's gain is the relative fall in the best loss. From the first gain under start, the rate is halved after
// every epoch, and a later gain under stop ends training. The optimizer's state, such as its momentum, begins every
// epoch as it began the first.
func Halving(start, stop float64) Option {
	return option("Halving", func(c *config) error {
		c.halving = &halving{start: start, stop: stop}
		if start >= 0 && stop >= 0 {
			return nil
		}
		return fmt.Errorf("the gains are %v and %v, and must be at least 0", start, stop)
	})
}

// Compile passes options, such as a precision, to the steps that train and validate.
func Compile(opts ...kiln.CompileOption) Option {
	return option("Compile", func(c *config) error {
		c.compile = append(c.compile, opts...)
		return nil
	})
}

// Logger logs a record for each epoch. By default nothing is logged.
func Logger(l *slog.Logger) Option {
	return option("Logger", func(c *config) error {
		c.logger = l
		return refuseNil(l == nil)
	})
}

// ErrStop is returned by an [AfterEpoch] hook to end training with no error.
var ErrStop = errors.New("stop training")

// AfterEpoch calls hook after each epoch, when the model has the weights with which the next one would start.
// An error from it ends training. It may set the optimizer's rate.
func AfterEpoch(hook func(Report) error) Option {
	return option("AfterEpoch", func(c *config) error {
		c.afterEpoch = append(c.afterEpoch, hook)
		return refuseNil(hook == nil)
	})
}

// OnProgress calls hook about twice a second during a pass, and at its end. The device is idle meanwhile.
func OnProgress(hook func(Progress)) Option {
	return option("OnProgress", func(c *config) error {
		c.progress = append(c.progress, hook)
		return refuseNil(hook == nil)
	})
}
