package train

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/optset"
)

// An Option configures [Fit], [Evaluate] or [OpenCheckpoints]. Hooks and compile options add up; of any other, the last
// one counts.
type Option optset.Option[config]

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
	interval   time.Duration // between sync points

	checkpoints *Checkpoints
	saveEvery   time.Duration
	onResume    []func([]Report) error

	workers   workerGroup
	syncEvery int // 0 if it was not given
	master    *dist.Master
	sharding  dist.Sharding // or 0
}

// checkForFit refuses options that lack another.
func (c *config) checkForFit(sharded bool) error {
	switch {
	case c.validation == nil && (c.halving != nil || c.patience > 0):
		return errors.New("Halving and EarlyStop follow the validation loss, and need the option Validate")
	case c.workers == workerGroup{} && (c.syncEvery > 0 || c.master != nil):
		return errors.New("SyncEvery and Async need the option Workers")
	case c.workers == workerGroup{} && c.sharding != 0:
		return errors.New("Shard needs the option Workers")
	case sharded && (c.syncEvery > 1 || c.master != nil):
		return errors.New("sharded workers add up their gradients in every step, so not with SyncEvery or Async")
	case sharded && c.workers == workerGroup{}:
		return errors.New("the engine has sharded variables, so it needs the option Workers")
	case c.checkpoints != nil && !c.checkpoints.open:
		return c.checkpoints.check()
	case c.checkpoints != nil && c.checkpoints.workers != c.workers:
		return errors.New("it must have the same Workers as OpenCheckpoints had")
	}
	return nil
}

func configure(function string, opts []Option, allowed ...string) (*config, error) {
	c := &config{epochs: 1, interval: 500 * time.Millisecond}
	return c, optset.Apply(c, function, opts, allowed...)
}

var option = optset.New[Option, config]

// Epochs sets the greatest number of epochs. The default is 1.
func Epochs(n int) Option {
	return option("Epochs", optset.Positive(n), func(c *config) { c.epochs = n })
}

// Seed sets the seed with which sources are opened. The default is 0.
func Seed(seed uint64) Option { return option("Seed", nil, func(c *config) { c.seed = seed }) }

// Validate scores the model on src after every epoch, in inference mode. With [Halving] it does so before the
// first one too.
func Validate(src data.Source) Option {
	return option("Validate", optset.NotNil(src != nil), func(c *config) { c.validation = src })
}

// EarlyStop ends training after patience epochs in a row that did not lower the validation loss. However training
// ends, the model is left with its best weights. It needs [Validate].
func EarlyStop(patience int) Option {
	return option("EarlyStop", optset.Positive(patience), func(c *config) { c.patience = patience })
}

// Halving is the schedule of Kaldi's nnet1 recipes, which use 0.01 and 0.001. It needs [Validate].
//
// An epoch that does not lower the validation loss is thrown away: the model goes back to its best weights.
// An epoch's gain is the relative fall in the best loss. From the first gain under start, the rate is halved after
// every epoch, and a later gain under stop ends training. The optimizer's state, such as its momentum, begins every
// epoch as it began the first.
func Halving(start, stop float64) Option {
	return option("Halving", optset.Require(start >= 0 && stop >= 0, "the gains are %v and %v, and must be at least 0",
		start, stop),
		func(c *config) { c.halving = &halving{start: start, stop: stop} })
}

// Compile passes options, such as a precision, to the steps that train and validate.
func Compile(opts ...kiln.CompileOption) Option {
	return option("Compile", nil, func(c *config) { c.compile = append(c.compile, opts...) })
}

// Logger has [Fit] log a record for each epoch, which by default it does not. [Checkpoints] warn there of damage, and
// say where a run goes on.
func Logger(l *slog.Logger) Option {
	return option("Logger", optset.NotNil(l != nil), func(c *config) { c.logger = l })
}

// ErrStop is returned by an [AfterEpoch] hook to end training with no error.
var ErrStop = errors.New("stop training")

// AfterEpoch calls hook after each epoch, when the model has the weights with which the next one would start.
// An error from it ends training. It may set the optimizer's rate.
func AfterEpoch(hook func(Report) error) Option {
	return option("AfterEpoch", optset.NotNil(hook != nil), func(c *config) {
		c.afterEpoch = append(c.afterEpoch, hook)
	})
}

// OnProgress calls hook about twice a second during a pass, and at its end. The device is idle meanwhile.
func OnProgress(hook func(Progress)) Option {
	return option("OnProgress", optset.NotNil(hook != nil), func(c *config) { c.progress = append(c.progress, hook) })
}

// Checkpoint makes [Fit] go on from the latest of c's checkpoints, if there is one. It saves one after each epoch, when
// its context is cancelled, and whenever an epoch has run for a time without one, unless that is 0. Files are written
// while training goes on, and the last is on the disk when Fit returns.
//
// Where steps are deterministic, the run ends with the same bits however often it is stopped. Fit returns the reports
// of the earlier epochs too. On a finished run it only restores the model, and needs no right to write, unless [Epochs]
// ended it and is now greater.
func Checkpoint(c *Checkpoints, every time.Duration) Option {
	return option("Checkpoint", cmp.Or(optset.Require(every >= 0, "the time %v is negative", every), c.check()),
		func(config *config) { config.checkpoints, config.saveEvery = c, every })
}

// OnResume calls hook when [Fit] has found a checkpoint, with the reports of the epochs in it, for which [AfterEpoch]
// is not called again. The run is finished if one is [Report.Last]. Under [Halving] or [EarlyStop] the model has its
// best weights meanwhile. An error from it ends training.
func OnResume(hook func(earlier []Report) error) Option {
	return option("OnResume", optset.NotNil(hook != nil), func(c *config) { c.onResume = append(c.onResume, hook) })
}

// Workers makes a group share the work. Every worker calls the function with its own engine and the same options, and
// opens the sources as its own shard. Totals and reports are the whole group's, and the same on every worker. Hooks are
// called on each, but only rank 0 logs. A worker that fails stops the group, and one that is cancelled cancels it.
//
// [Fit] starts from rank 0's model, and gives each worker other random numbers. By default every step adds up the
// workers' gradients, so its batch is all of theirs together, and shards may be of any lengths. The model's buffers,
// such as a batch norm's statistics, become rank 0's after each epoch.
func Workers(g *dist.Group) Option {
	return option("Workers", optset.NotNil(g != nil), func(c *config) { c.workers = workerGroup{g} })
}

// Shard has each of the [Workers] keep only its share of the optimizer's state and parameters or, with
// [dist.ShardWeights], of all the model's parameters. They stay sharded when [Fit] returns. Its hooks on rank 0 can
// read them; elsewhere use [dist.Group.Whole]. To load a model that does not fit one worker, first call
// [dist.Group.Shard].
//
// The folder of any checkpoints must be one that all the workers share.
func Shard(how dist.Sharding) Option {
	known := optset.Require(how == dist.ShardState || how == dist.ShardWeights, "%d is not a way of sharding", how)
	return option("Shard", known, func(c *config) { c.sharding = how })
}

// SyncEvery lets each of the [Workers] take this many steps alone, with its own optimizer's state. Their parameters are
// then averaged with block momentum, as by a [dist.Averager]. The default of 1 adds up gradients instead.
// Under [Async] it is the number of steps between a worker's exchanges, and the default is 8.
func SyncEvery(steps int) Option {
	return option("SyncEvery", optset.Positive(steps), func(c *config) { c.syncEvery = steps })
}

// Async has the [Workers] of one process go at their own pace, each with its own optimizer's state, and share their
// changes through a master for the task's model. [Fit] fills it, joins it and leaves it. Such a run cannot be repeated
// bit for bit.
//
// Each of n workers gives 1/n of its change at an exchange and keeps the rest for the next: see [dist.Worker.Blend].
// At the end of its shard it gives all that is left. Rank 0 holds back its last 16 batches until all have done so, and
// so each epoch's model has every step in it. A checkpoint inside an epoch includes the changes not yet given.
func Async(m *dist.Master) Option {
	return option("Async", optset.NotNil(m != nil), func(c *config) { c.master = m })
}
