package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/train"
)

func init() {
	register("eval", "Score an image classifier, or an nnet1 acoustic model on Kaldi's tables.", func() command { return &evalCommand{} })
}

type evalCommand struct {
	Model   modelFlags  `embed:""`
	Data    string      `required:"" placeholder:"TABLE" help:"Features, such as scp:cv/feats.scp, or a folder of images."`
	Targets string      `placeholder:"TABLE" help:"The features' pdf ids or posteriors, such as ark:cv/ali.ark."`
	JSON    bool        `help:"Print frames or images, loss and accuracy (from 0 to 1), and how many utterances or images were skipped, as JSON."`
	Engine  engineFlags `embed:""`
	Nnet1   nnet1Flags  `embed:"" group:"Kaldi's tables"`
	Images  brokenFlags `embed:"" group:"Images"`
}

func (*evalCommand) Help() string {
	return `The loss is the cross-entropy of a frame, in nats. Every frame counts. A run's folder stands for its final.nnet and final.feature_transform.

Example:

  kiln eval --network exp/final.nnet --transform feature_transform.nnet \
    --data scp:cv/feats.scp --targets ark:cv/ali.ark` + imageScoringHelp
}

func (c *evalCommand) run(ctx context.Context, con *console) (err error) {
	if c.onImages() {
		return c.scoreImages(ctx, con)
	}
	defer adviseOnMemory(&err, "--network, and --streams and --max-frames for utterances")
	files, err := c.Model.inFolder(ctx, con)
	if err != nil {
		return err
	}
	eng, precision, err := c.Engine.open(con)
	if err != nil {
		return err
	}
	defer eng.Close()
	net, transform, err := files.read(ctx, c.Nnet1.reading(con)...)
	if err != nil {
		return err
	}
	corpus, err := c.Nnet1.openCorpus(ctx, con, "data", c.Data, c.Targets)
	if err != nil {
		return err
	}
	defer corpus.Close()

	display := &progress{con: con, unit: "frames", scoring: corpus.Frames()}
	defer display.clear()
	totals, err := kaldi.Evaluate(ctx, eng, net, corpus, append(c.Nnet1.scoring(), kaldi.Transform(transform), kaldi.Compile(c.Engine.Algorithms.options()...),
		kaldi.Loop(train.Compile(kiln.WithPrecision(precision)), train.OnProgress(display.show)))...)
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(con.stdout).Encode(struct {
			Frames   int64    `json:"frames"`
			Loss     float64  `json:"loss"`
			Accuracy *float64 `json:"accuracy,omitempty"`
			Skipped  int      `json:"skipped"`
		}{totals.Examples(), totals.Loss(), accuracy(totals), corpus.Skipped()})
	}
	_, err = fmt.Fprintf(con.stdout, "%d frames, %s\n", totals.Examples(), score(totals))
	return err
}
