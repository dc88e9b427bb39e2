package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln/internal/kaldi/extra"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/kaldi/table"
	"github.com/kiln/kiln/kaldi"
)

// nnet1Flags are the options on Kaldi's tables that training and scoring share.
type nnet1Flags struct {
	ObjectiveFunction string  `default:"xent" placeholder:"LOSS" help:"xent (the default), mse, or as in multitask,xent,2456,1.0,mse,440,0.001."`
	FrameWeights      string  `placeholder:"TABLE" help:"A vector of weights for each utterance, those of cross-validation included."`
	UttWeights        string  `placeholder:"TABLE" help:"A weight for each utterance, those of cross-validation included."`
	LengthTolerance   int     `default:"5" help:"Cut features, targets and weights to the shortest if they differ by less than this."`
	MaxFrames         *int    `placeholder:"N" help:"Skip utterances that are longer than this."`
	MaxSkipped        float64 `default:"0.1" placeholder:"SHARE" help:"Stop if more than this share of the utterances, from 0 to 1, lack targets or weights that fit (default: 0.1)."`
	Streams           *int    `placeholder:"N" help:"Take utterances in order, N side by side, in place of shuffled frames (default for recurrent networks: 8)."`
	TrustFiles        bool    `help:"Run commands that are named inside files, such as the lines of an scp list."`
}

func atLeastOne(flag string, n *int) error {
	if n != nil && *n < 1 {
		return fmt.Errorf("--%s must be at least 1", flag)
	}
	return nil
}

func (f nnet1Flags) validate() error {
	if !(f.MaxSkipped >= 0 && f.MaxSkipped <= 1) {
		return errors.New("--max-skipped must be from 0 to 1")
	}
	if err := layers.CheckObjective(f.ObjectiveFunction); err != nil {
		return fmt.Errorf("--objective-function: %w", err)
	}
	return errors.Join(atLeastOne("length-tolerance", &f.LengthTolerance), atLeastOne("max-frames", f.MaxFrames), atLeastOne("streams", f.Streams))
}

// checkTables refuses the first flag that takes a TABLE and does not have the name of one.
func checkTables(parsed *kong.Context) error {
	for _, flag := range givenFlags(parsed) {
		if flag.PlaceHolder != "TABLE" || flag.Target.IsZero() {
			continue
		}
		if err := table.CheckInput(flag.Target.String()); err != nil {
			return fmt.Errorf("--%s: %w", flag.Name, err)
		}
	}
	return nil
}

// ifGiven returns no option for a flag that was left out.
func ifGiven(option func(int) kaldi.Option, n *int) kaldi.Option {
	if n == nil {
		return kaldi.Option{}
	}
	return option(*n)
}

// reading returns the options for opening any file.
func (f nnet1Flags) reading(con *console) []kaldi.Option {
	if f.TrustFiles {
		return []kaldi.Option{kaldi.Logger(con.log), kaldi.TrustFiles()}
	}
	return []kaldi.Option{kaldi.Logger(con.log)}
}

func (f nnet1Flags) scoring() []kaldi.Option {
	return []kaldi.Option{kaldi.Objective(f.ObjectiveFunction), ifGiven(kaldi.Streams, f.Streams)}
}

// openCorpus opens a corpus, and says what it holds.
func (f nnet1Flags) openCorpus(ctx context.Context, con *console, label, features, targets string) (*kaldi.Corpus, error) {
	c, err := kaldi.OpenCorpus(ctx, features, targets, append(f.reading(con),
		kaldi.FrameWeights(f.FrameWeights), kaldi.UtteranceWeights(f.UttWeights),
		kaldi.LengthTolerance(f.LengthTolerance), ifGiven(kaldi.MaxFrames, f.MaxFrames), kaldi.MaxSkipped(f.MaxSkipped))...)
	if errors.Is(err, kaldi.ErrTooManySkipped) {
		return nil, fmt.Errorf("%w. To go on without them, raise --max-skipped, up to 1", err)
	}
	if err == nil {
		con.printf("%s: %d utterances, %d frames of %d values", label, c.Len(), c.Frames(), c.Dim())
	}
	return c, err
}

// nnet1TrainingFlags are the flags of kiln train that only Kaldi's tables have.
type nnet1TrainingFlags struct {
	Splice         *int         `placeholder:"N" help:"In place of --transform: join N frames on either side, and normalise by the training data (default with --hidden: 0)."`
	Hidden         hiddenLayers `placeholder:"LxW" help:"In place of --network: make one of L sigmoid layers of W units, such as 6x2048."`
	L1Penalty      float64      `name:"l1-penalty" placeholder:"X" help:"L1 penalty on the weights, for each frame."`
	L2Penalty      float64      `name:"l2-penalty" placeholder:"X" help:"L2 penalty on the weights, for each frame."`
	RandomizerSize *int         `placeholder:"N" help:"Frames that are shuffled at a time (default: 32768)."`
	Truncate       *int         `placeholder:"N" help:"Back-propagate through N frames of each stream a step, not through whole utterances."`
	Shared         nnet1Flags   `embed:""`

	batchSize *int // if it was given
}

func (c *trainCommand) validateNnet1(parsed *kong.Context) error {
	f := &c.Nnet1
	c.options = optionsOf(parsed, func(flag *kong.Flag) bool { return !inImageGroup(flag) })
	if f.Hidden.count == 0 {
		require(parsed, "network")
	}
	if slices.ContainsFunc(givenFlags(parsed), func(flag *kong.Flag) bool { return flag.Name == "batch-size" }) {
		f.batchSize = &c.BatchSize
	}
	switch {
	case f.Hidden.count > 0 && c.Model.Network != "":
		return errors.New("give only one of --hidden and --network")
	case f.Hidden.count > 0 && f.Shared.ObjectiveFunction != "xent":
		return errors.New("--hidden makes a network for the cross-entropy; for another --objective-function, give a --network")
	case f.Splice != nil && c.Model.Transform != "":
		return errors.New("give only one of --splice and --transform")
	case f.Splice != nil && (*f.Splice < 0 || *f.Splice > extra.MaxSplice):
		return fmt.Errorf("--splice must be from 0 to %d", extra.MaxSplice)
	case !(min(f.L1Penalty, f.L2Penalty) >= 0 && max(f.L1Penalty, f.L2Penalty) <= math.MaxFloat32):
		return errors.New("--l1-penalty and --l2-penalty must be finite and at least 0")
	}
	return errors.Join(f.Shared.validate(), atLeastOne("randomizer-size", f.RandomizerSize), atLeastOne("truncate", f.Truncate))
}

func (c *trainCommand) nnet1Options() []kaldi.Option {
	f := c.Nnet1
	return append(f.Shared.scoring(), kaldi.LearnRate(c.LearnRate), kaldi.Momentum(c.Momentum), kaldi.Seed(int(c.Seed)),
		kaldi.Penalties(f.L1Penalty, f.L2Penalty),
		ifGiven(kaldi.BatchSize, f.batchSize), ifGiven(kaldi.BufferSize, f.RandomizerSize), ifGiven(kaldi.Truncate, f.Truncate))
}
