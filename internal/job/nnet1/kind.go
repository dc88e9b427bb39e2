// Package nnet1 is the job of training and using Kaldi's nnet1 acoustic models, on Kaldi's tables.
package nnet1

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/kaldi/table"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/onnx"
	"github.com/kiln/kiln/train"
)

// The files of a run, under the names that Kaldi's decoding scripts look for.
const (
	modelFile     = "final.nnet"
	transformFile = "final.feature_transform"
	prototypeFile = "nnet.proto"
	countsFile    = "ali_train_pdf.counts"
)

// Kind is the [job.Kind].
type Kind struct {
	train  trainFlags
	eval   evalFlags
	export transformFlags
}

// About implements [job.Kind].
func (*Kind) About() job.About {
	return job.About{
		Name: "nnet1 models", Model: modelFile, Companions: []string{transformFile, prototypeFile, countsFile},
		HelpTexts: helpTexts,
		Help: map[string]job.Help{
			"train": {Text: "--network is an nnet1 model or prototype. The defaults are at most 20 epochs, in " +
				"batches of 256 frames, at a rate of 0.008 on the summed gradient, with no momentum. An epoch that " +
				"does not lower the cv loss is thrown away, and training fails if none does. The rate is halved " +
				"from the first relative gain under 0.01, and training then stops at one under 0.001.",
				Example: "kiln train --hidden 6x2048 --splice 5 --out exp \\\n" +
					"    --train scp:train/feats.scp --train-targets ark:train/ali.ark \\\n" +
					"    --cv scp:cv/feats.scp --cv-targets ark:cv/ali.ark"},
			"eval": {Text: "--data is a table of features. The loss is the cross-entropy of a frame, in nats. A " +
				"run's folder stands for its final.nnet and final.feature_transform.",
				Example: "kiln eval --network exp/final.nnet --transform exp/final.feature_transform \\\n" +
					"    --data scp:cv/feats.scp --targets ark:cv/ali.ark"},
			"predict": {Text: "Run its final.nnet with kiln nnet-forward"},
			"export": {Text: `The input, "features", holds the frames of one utterance, and "output" has a row ` +
				`for each.`,
				Example: "kiln export exp/final.nnet --transform feature_transform.nnet --out final.onnx"},
		},
	}
}

// modelStart matches a binary model, and the first marker of a text model or a prototype.
var modelStart = regexp.MustCompile(`^(\x00B|\x{FEFF}?\s*<[A-Z][a-z])`)

// Recognizes implements [job.Kind]. Only this kind reads its models from pipes.
func (*Kind) Recognizes(network string, head []byte) bool {
	if job.IsFolder(network) {
		return false
	}
	name, _ := kio.ParseInput(network)
	info, err := os.Stat(network)
	piped := name.Kind != kio.File || name.Offset > 0 || head == nil && err == nil && info.Mode()&os.ModeNamedPipe != 0
	ending := filepath.Ext(network)
	return piped || ending == ".nnet" || ending == ".proto" || modelStart.Match(head) ||
		kio.Encoded(head[:min(len(head), 2)])
}

// Flags implements [job.Kind].
func (k *Kind) Flags(command string) any {
	return map[string]any{"train": &k.train, "eval": &k.eval, "export": &k.export}[command]
}

// Score implements [job.Kind].
func (k *Kind) Score(ctx context.Context, req job.Request, data string) (score job.Score, err error) {
	defer job.AdviseOnMemory(&err, "--network, and --streams and --max-frames for utterances")
	if job.IsFolder(data) {
		return score, job.Usagef("%s holds an nnet1 model, so --data is a table, such as scp:cv/feats.scp", req.Network)
	} else if err := table.CheckInput(data); err != nil {
		return score, job.Usagef("--data: %w", err)
	}
	f := &k.eval.Tables
	net, transform, err := readTrained(ctx, req, f.Model.Transform, f.reading(req.Console)...)
	if err != nil {
		return score, err
	}
	eng, err := req.Engine.Open(req.Console, kiln.TF32)
	if err != nil {
		return score, err
	}
	defer eng.Close()
	corpus, err := f.openCorpus(ctx, req.Console, "data", tableName(data), k.eval.Targets)
	if err != nil {
		return score, err
	}
	defer corpus.Close()
	display := job.ScoringProgress(req.Console, "frames", corpus.Frames())
	defer display.Clear()
	totals, err := kaldi.Evaluate(ctx, eng, net, corpus, kaldi.Transform(transform),
		kaldi.Objective(f.ObjectiveFunction),
		ifGiven(kaldi.Streams, f.Streams), kaldi.Compile(req.Engine.Algorithms.Options()...),
		kaldi.Loop(train.Compile(req.Engine.Compile()...), train.OnProgress(display.Show)))
	return job.Score{Unit: "frames", Totals: totals, Skipped: corpus.Skipped()}, err
}

// Export implements [job.Kind].
func (k *Kind) Export(ctx context.Context, req job.Request, eng *kiln.Engine, w io.Writer) error {
	net, transform, err := readTrained(ctx, req, k.export.Transform, kaldi.Logger(req.Log))
	if err != nil {
		return err
	}
	if net.InputDim() == 0 {
		return fmt.Errorf("%q has no components", req.Network)
	}
	chain := []*kaldi.Network{net}
	if transform.InputDim() > 0 {
		chain = []*kaldi.Network{transform, net}
	}
	forward := func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x := in[0]
		for _, part := range chain {
			x = part.Forward(x)
		}
		return []kiln.Tensor{x}
	}
	features := onnx.Value{Name: "features", DType: kiln.Float32, Shape: []int{-1, chain[0].InputDim()}}
	return onnx.Export(w, eng, forward, kiln.Vars(chain), []onnx.Value{features})
}

// Describe implements [job.Kind].
func (*Kind) Describe(ctx context.Context, w io.Writer, path string, file io.Reader) error {
	if file != nil {
		net, prototype, err := nnet.LoadFrom(ctx, file, 1, kio.Env{})
		if err == nil {
			describe(w, net, prototype)
		}
		return err
	}
	for _, name := range []string{filepath.Join(path, transformFile), filepath.Join(path, modelFile)} {
		if job.Exists(name) {
			net, prototype, err := nnet.Load(ctx, name, 1, kio.Env{})
			if err != nil {
				return err
			}
			fmt.Fprintf(w, "file\t%s\n", name)
			describe(w, net, prototype)
		}
	}
	return nil
}

func describe(w io.Writer, net *nnet.Network, prototype bool) {
	fmt.Fprintf(w, "format\tKaldi nnet1%s\n", map[bool]string{true: " prototype"}[prototype])
	if len(net.Components) > 0 {
		fmt.Fprintf(w, "input\tf32[frames %d]\noutput\tf32[frames %d]\n", net.InputDim(), net.OutputDim())
	}
	for _, c := range net.Components {
		fmt.Fprintf(w, "layer\t%s\t%d to %d\n", c.Type, c.In, c.Out)
	}
	fmt.Fprintf(w, "parameters\t%d\n", net.NumParams())
}
