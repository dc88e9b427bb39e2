package nnet1

import (
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/kaldi/table"
	"github.com/kiln/kiln/kaldi"
)

type transformFlags struct {
	Transform string `input:"" xor:"transform" placeholder:"FILE" help:"An nnet1 feature transform, applied to each utterance first."`
}

// tableFlags are those that training and scoring share.
type tableFlags struct {
	Model             transformFlags `embed:""`
	ObjectiveFunction string         `default:"xent" placeholder:"LOSS" help:"xent (the default), mse, or as in multitask,xent,2456,1.0,mse,440,0.001."`
	FrameWeights      tableName      `input:"" placeholder:"TABLE" help:"A vector of weights for each utterance, those of cross-validation included."`
	UttWeights        tableName      `input:"" placeholder:"TABLE" help:"A weight for each utterance, those of cross-validation included."`
	LengthTolerance   int            `min:"1" default:"5" help:"Cut features, targets and weights to the shortest if they differ by less than this."`
	MaxFrames         *int           `min:"1" placeholder:"N" help:"Skip utterances that are longer than this."`
	MaxSkipped        float64        `min:"0" max:"1" vary:"" default:"0.1" placeholder:"SHARE" help:"Stop if more than this share of the utterances lack targets or weights that fit (default: 0.1)."`
	Streams           *int           `min:"1" placeholder:"N" help:"Take utterances in order, N side by side, in place of shuffled frames (default for recurrent networks: 8)."`
	TrustFiles        bool           `vary:"" help:"Run commands that are named inside files, such as the lines of an scp list."`
}

type evalFlags struct {
	Targets tableName  `required:"" placeholder:"TABLE" help:"The features' pdf ids or posteriors, such as ark:cv/ali.ark."`
	Tables  tableFlags `embed:""`
}

type trainFlags struct {
	Train          tableName     `required:"" input:"" placeholder:"TABLE" help:"Features to train on, such as scp:train/feats.scp."`
	TrainTargets   tableName     `required:"" input:"" placeholder:"TABLE" help:"Their pdf ids or posteriors, such as ark:train/ali.ark."`
	CV             tableName     `required:"" input:"" placeholder:"TABLE" help:"Features for cross-validation."`
	CVTargets      tableName     `required:"" input:"" placeholder:"TABLE" help:"Their pdf ids or posteriors."`
	Hidden         *hiddenLayers `required:"" xor:"network" placeholder:"LxW" help:"In place of --network: make one of L sigmoid layers of W units, such as 6x2048."`
	Splice         *int          `min:"0" max:"1024" xor:"transform" placeholder:"N" help:"In place of --transform: join N frames on either side, and normalise by the training data (default with --hidden: 0)."`
	L1Penalty      float64       `min:"0" max:"1e38" name:"l1-penalty" placeholder:"X" help:"L1 penalty on the weights, for each frame."`
	L2Penalty      float64       `min:"0" max:"1e38" name:"l2-penalty" placeholder:"X" help:"L2 penalty on the weights, for each frame."`
	RandomizerSize *int          `min:"1" placeholder:"N" help:"Frames that are shuffled at a time (default: 32768)."`
	Truncate       *int          `min:"1" placeholder:"N" help:"Back-propagate through N frames of each stream a step, not through whole utterances."`
	Tables         tableFlags    `embed:""`
}

// tableName is a flag such as scp:feats.scp.
type tableName string

// Validate is called by kong.
func (t tableName) Validate() error {
	if t == "" {
		return nil
	}
	return table.CheckInput(string(t))
}

// Validate is called by kong.
func (f *tableFlags) Validate() error {
	if err := layers.CheckObjective(f.ObjectiveFunction); err != nil {
		return fmt.Errorf("--objective-function: %w", err)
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
func (f *tableFlags) reading(con *job.Console) []kaldi.Option {
	if f.TrustFiles {
		return []kaldi.Option{kaldi.Logger(con.Log), kaldi.TrustFiles()}
	}
	return []kaldi.Option{kaldi.Logger(con.Log)}
}

// openCorpus opens a corpus, and says what it holds.
func (f *tableFlags) openCorpus(ctx context.Context, con *job.Console, label string, features, targets tableName) (*kaldi.Corpus, error) {
	c, err := kaldi.OpenCorpus(ctx, string(features), string(targets), append(f.reading(con),
		kaldi.FrameWeights(string(f.FrameWeights)), kaldi.UtteranceWeights(string(f.UttWeights)),
		kaldi.LengthTolerance(f.LengthTolerance), ifGiven(kaldi.MaxFrames, f.MaxFrames), kaldi.MaxSkipped(f.MaxSkipped))...)
	if errors.Is(err, kaldi.ErrTooManySkipped) {
		return nil, fmt.Errorf("%w. To go on without them, raise --max-skipped, up to 1", err)
	}
	if err == nil {
		con.Printf("%s: %d utterances, %d frames of %d values", label, c.Len(), c.Frames(), c.Dim())
	}
	return c, err
}
