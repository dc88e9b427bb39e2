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
	Transform string `input:"" xor:"transform" placeholder:"FILE" help:"${transform}"`
}

// tableFlags are those that training and scoring share.
type tableFlags struct {
	Model             transformFlags `embed:""`
	ObjectiveFunction string         `default:"xent" placeholder:"LOSS" help:"${objective_function}"`
	FrameWeights      tableName      `input:"" placeholder:"TABLE" help:"${frame_weights}"`
	UttWeights        tableName      `input:"" placeholder:"TABLE" help:"${utt_weights}"`
	LengthTolerance   int            `min:"1" default:"5" help:"${length_tolerance}"`
	MaxFrames         *int           `min:"1" placeholder:"N" help:"Skip utterances that are longer than this."`
	MaxSkipped        float64        `min:"0" max:"1" vary:"" default:"0.1" placeholder:"SHARE" help:"${max_skipped}"`
	Streams           *int           `min:"1" placeholder:"N" help:"${streams}"`
	TrustFiles        bool           `vary:"" help:"${trust_files}"`
}

type evalFlags struct {
	Targets tableName  `required:"" placeholder:"TABLE" help:"${targets}"`
	Tables  tableFlags `embed:""`
}

type trainFlags struct {
	Train          tableName     `required:"" input:"" placeholder:"TABLE" help:"${train}"`
	TrainTargets   tableName     `required:"" input:"" placeholder:"TABLE" help:"${train_targets}"`
	CV             tableName     `required:"" input:"" placeholder:"TABLE" help:"Features for cross-validation."`
	CVTargets      tableName     `required:"" input:"" placeholder:"TABLE" help:"Their pdf ids or posteriors."`
	Hidden         *hiddenLayers `required:"" xor:"network" placeholder:"LxW" help:"${hidden}"`
	Splice         *int          `min:"0" max:"1024" xor:"transform" placeholder:"N" help:"${splice}"`
	L1Penalty      float64       `min:"0" max:"1e38" name:"l1-penalty" placeholder:"X" help:"${l1_penalty}"`
	L2Penalty      float64       `min:"0" max:"1e38" name:"l2-penalty" placeholder:"X" help:"${l2_penalty}"`
	RandomizerSize *int          `min:"1" placeholder:"N" help:"Frames that are shuffled at a time (default: 32768)."`
	Truncate       *int          `min:"1" placeholder:"N" help:"${truncate}"`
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
func (f *tableFlags) openCorpus(
	ctx context.Context, con *job.Console, label string, features, targets tableName,
) (*kaldi.Corpus, error) {
	c, err := kaldi.OpenCorpus(ctx, string(features), string(targets), append(f.reading(con),
		kaldi.FrameWeights(string(f.FrameWeights)), kaldi.UtteranceWeights(string(f.UttWeights)),
		kaldi.LengthTolerance(f.LengthTolerance), ifGiven(kaldi.MaxFrames, f.MaxFrames),
		kaldi.MaxSkipped(f.MaxSkipped))...)
	if errors.Is(err, kaldi.ErrTooManySkipped) {
		return nil, fmt.Errorf("%w. To go on without them, raise --max-skipped, up to 1", err)
	}
	if err == nil {
		con.Printf("%s: %d utterances, %d frames of %d values", label, c.Len(), c.Frames(), c.Dim())
	}
	return c, err
}
