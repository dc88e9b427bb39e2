package kaldi

import (
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/optset"
	"github.com/kiln/kiln/train"
)

// An Option configures one of this package's functions, each of which lists those that it has.
type Option struct{ o optset.Option[config] }

type config struct {
	seed      int
	logger    *slog.Logger
	tolerance int
	transform *Network
	batch     int
	buffer    int
	rate      float64
	momentum  float64
	path      string
	loop      []train.Option
}

func option(name string, set func(*config) error) Option { return Option{optset.New(name, set)} }

func configure(function string, opts []Option, allowed ...string) (*config, error) {
	c := &config{seed: 777, logger: slog.Default(), tolerance: 5, batch: 256, buffer: 32768, rate: 0.008}
	for _, opt := range opts {
		if err := opt.o.Apply(c, function, allowed...); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *config) env() kio.Env {
	return kio.Env{Warn: func(message string) { c.logger.Warn(message) }}
}

// Seed decides a prototype's weights in [ReadNetwork], as nnet-initialize's does, and the order of the frames in
// [Train]. It must fit in 32 bits. The default is 777.
func Seed(seed int) Option {
	return option("Seed", func(c *config) error {
		if c.seed = seed; seed < math.MinInt32 || seed > math.MaxInt32 {
			return fmt.Errorf("%d does not fit in 32 bits", seed)
		}
		return nil
	})
}

// Logger sets where warnings go. The default is slog's, and nil drops them.
func Logger(l *slog.Logger) Option {
	return option("Logger", func(c *config) error {
		if c.logger = l; l == nil {
			c.logger = slog.New(slog.DiscardHandler)
		}
		return nil
	})
}

// LengthTolerance cuts an utterance's features and targets to the shorter if they differ by less than this many
// frames. Otherwise it is skipped. The default is 5.
func LengthTolerance(frames int) Option {
	return option("LengthTolerance", func(c *config) error {
		c.tolerance = frames
		return optset.Positive(frames)
	})
}

// Transform applies a network that is not trained to each utterance's features, before its frames are shuffled.
// The default, and nil, is none.
func Transform(n *Network) Option {
	return option("Transform", func(c *config) error {
		c.transform = n
		return nil
	})
}

// BatchSize sets the number of frames in a step. The default is 256.
func BatchSize(frames int) Option {
	return option("BatchSize", func(c *config) error {
		c.batch = frames
		return optset.Positive(frames)
	})
}

// BufferSize sets how many frames are on the device, and shuffled, at a time. It is rounded down to whole batches,
// and is at least one. The default is 32,768.
func BufferSize(frames int) Option {
	return option("BufferSize", func(c *config) error {
		c.buffer = frames
		return optset.Positive(frames)
	})
}

// LearnRate sets the first learning rate, which multiplies the gradient summed over a batch. The default is 0.008.
func LearnRate(rate float64) Option {
	return option("LearnRate", func(c *config) error {
		if c.rate = rate; rate > 0 && rate <= math.MaxFloat32 {
			return nil
		}
		return fmt.Errorf("%v is not a positive number", rate)
	})
}

// Momentum keeps this share of the last step's direction. The default is 0.
func Momentum(share float64) Option {
	return option("Momentum", func(c *config) error {
		if c.momentum = share; share >= 0 && share < 1 {
			return nil
		}
		return fmt.Errorf("%v is not from 0 up to 1", share)
	})
}

// SaveBest keeps the best model so far in a file, from the end of the first epoch on. The file is replaced whole,
// while the next epoch runs, and is up to date when [Train] returns, also with an error.
func SaveBest(path string) Option {
	return option("SaveBest", func(c *config) error {
		if c.path = path; path == "" {
			return errors.New("the path is empty")
		}
		return nil
	})
}

// Loop passes options to [train.Fit] or [train.Evaluate], after this package's own: hooks, a precision, a number of
// epochs, other thresholds for halving.
func Loop(opts ...train.Option) Option {
	return option("Loop", func(c *config) error {
		c.loop = append(c.loop, opts...)
		return nil
	})
}
