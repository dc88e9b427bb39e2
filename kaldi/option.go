package kaldi

import (
	"cmp"
	"log/slog"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/optset"
	"github.com/kiln/kiln/train"
)

// An Option configures one of this package's functions, each of which lists those that it has.
type Option optset.Option[config]

// config holds what options set. A size of 0 was not given.
type config struct {
	seed                             int
	logger                           *slog.Logger
	trustFiles                       bool
	tolerance, maxFrames             int
	maxSkipped                       float64
	frameWeights, utteranceWeights   string
	transform                        *Network
	objective                        string
	batch, buffer, streams, truncate int
	descent                          layers.Settings
	path                             string
	compile                          []kiln.CompileOption
	loop                             []train.Option
}

func configure(function string, opts []Option, allowed ...string) (*config, error) {
	c := &config{
		seed: 777, logger: slog.Default(), tolerance: 5, maxFrames: math.MaxInt32, maxSkipped: 1,
		objective: "xent", descent: layers.Settings{Rate: 0.008},
	}
	return c, optset.Apply(c, function, opts, allowed...)
}

var option = optset.New[Option, config]

func (c *config) env() kio.Env {
	return kio.Env{TrustFiles: c.trustFiles, Warn: func(message string) { c.logger.Warn(message) }}
}

// Seed decides a prototype's weights in [ReadNetwork], as nnet-initialize's does, and the order of the frames in
// [Train]. It must fit in 32 bits. The default is 777.
func Seed(seed int) Option {
	return option("Seed", optset.Require(seed == int(int32(seed)), "%d does not fit in 32 bits", seed),
		func(c *config) { c.seed = seed })
}

// Logger sets where warnings go. The default is slog's, and nil drops them.
func Logger(l *slog.Logger) Option {
	return option("Logger", nil, func(c *config) { c.logger = cmp.Or(l, slog.New(slog.DiscardHandler)) })
}

// LengthTolerance cuts an utterance's features, targets and weights to the shortest if they differ by less than this
// many frames. Otherwise it is skipped. The default is 5.
func LengthTolerance(frames int) Option {
	return option("LengthTolerance", optset.Positive(frames), func(c *config) { c.tolerance = frames })
}

// MaxFrames skips utterances that are longer than this. By default none is.
func MaxFrames(frames int) Option {
	return option("MaxFrames", optset.Positive(frames), func(c *config) { c.maxFrames = frames })
}

// MaxSkipped makes [OpenCorpus] fail with [ErrTooManySkipped] if more than this share of the utterances, from 0 to 1,
// are empty or lack targets or weights that fit. Those that [MaxFrames] or a weight of 0 leave out do not count. The
// default is 1.
func MaxSkipped(share float64) Option {
	return option("MaxSkipped", optset.Require(share >= 0 && share <= 1, "%v is not from 0 to 1", share),
		func(c *config) { c.maxSkipped = share })
}

// FrameWeights names a table with a vector for each utterance, which weighs its frames' errors. The default, and "", is
// none.
func FrameWeights(table string) Option {
	return option("FrameWeights", nil, func(c *config) { c.frameWeights = table })
}

// UtteranceWeights names a table with a number for each utterance, which multiplies its frames' weights. One of
// weight 0 is left out. The default, and "", is none.
func UtteranceWeights(table string) Option {
	return option("UtteranceWeights", nil, func(c *config) { c.utteranceWeights = table })
}

// TrustFiles lets a command run that is named inside a file, such as a line of an scp list.
func TrustFiles() Option { return option("TrustFiles", nil, func(c *config) { c.trustFiles = true }) }

// Objective sets the loss, in the words of Kaldi's --objective-function: "xent", the default, "mse", or "multitask" and
// then a loss, a width and a weight for each task, as in "multitask,xent,2456,1.0,mse,440,0.001".
func Objective(text string) Option {
	return option("Objective", nil, func(c *config) { c.objective = text })
}

// Streams takes utterances in order, this many side by side, in place of shuffled frames. A network that trains a
// recurrent component, or any weight before one that looks at other frames, always does so, by default with 8.
func Streams(count int) Option {
	return option("Streams", optset.Positive(count), func(c *config) { c.streams = count })
}

// Truncate trains on this many frames of each of the [Streams] a step, in place of whole utterances. An LstmProjected
// keeps its state from step to step; any other component sees only the step's frames. Validation takes whole
// utterances.
func Truncate(frames int) Option {
	return option("Truncate", optset.Positive(frames), func(c *config) { c.truncate = frames })
}

// Transform applies a network that is not trained to each utterance's features, before its frames are shuffled.
// The default, and nil, is none.
func Transform(n *Network) Option {
	return option("Transform", nil, func(c *config) { c.transform = n })
}

// BatchSize sets the number of shuffled frames in a step. The default is 256. It is an error with [Streams].
func BatchSize(frames int) Option {
	return option("BatchSize", optset.Positive(frames), func(c *config) { c.batch = frames })
}

// BufferSize sets how many frames are on the device, and shuffled, at a time. It is rounded down to whole batches,
// and is at least one. The default is 32,768. It is an error with [Streams].
func BufferSize(frames int) Option {
	return option("BufferSize", optset.Positive(frames), func(c *config) { c.buffer = frames })
}

// LearnRate sets the first learning rate, which multiplies the gradient summed over a batch. The default is 0.008.
func LearnRate(rate float64) Option {
	return option("LearnRate", optset.Require(rate > 0 && rate <= math.MaxFloat32, "%v is not a positive number", rate),
		func(c *config) { c.descent.Rate = rate })
}

// Momentum keeps this share of the last step's direction. The default is 0.
func Momentum(share float64) Option {
	return option("Momentum", optset.Fraction(share), func(c *config) { c.descent.Momentum = share })
}

// Penalties pulls the weights of AffineTransform and LinearTransform components towards 0, as Kaldi's --l1-penalty and
// --l2-penalty do: each is multiplied by the learning rate and the frames in the step. The defaults are 0.
func Penalties(l1, l2 float64) Option {
	valid := min(l1, l2) >= 0 && max(l1, l2) <= math.MaxFloat32
	return option("Penalties", optset.Require(valid, "%v and %v are not both finite and at least 0", l1, l2),
		func(c *config) { c.descent.L1, c.descent.L2 = l1, l2 })
}

// SaveBest keeps the best model so far in a file, from the first epoch that lowers the loss on; if none does, the file
// is left alone. It is replaced whole, while the next epoch runs, and is up to date when [Train] returns, also with an
// error.
func SaveBest(path string) Option {
	return option("SaveBest", optset.Require(path != "", "the path is empty"), func(c *config) { c.path = path })
}

// Compile passes options, such as a [kiln.Tuning], to every program: the transform's as well as the network's. For
// the network's alone, pass [train.Compile] to [Loop].
func Compile(opts ...kiln.CompileOption) Option {
	return option("Compile", nil, func(c *config) {
		c.compile, c.loop = append(c.compile, opts...), append(c.loop, train.Compile(opts...))
	})
}

// Loop passes options to [train.Fit] or [train.Evaluate], after this package's own: hooks, a precision, a number of
// epochs, other thresholds for halving, checkpoints, workers. With [train.Workers], sizes such as [BatchSize] are each
// worker's own, and only one worker should have [SaveBest].
func Loop(opts ...train.Option) Option {
	return option("Loop", nil, func(c *config) { c.loop = append(c.loop, opts...) })
}
