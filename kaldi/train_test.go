package kaldi

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/train"
)

func TestTrainLearnsAndSavesTheBest(t *testing.T) {
	corpus, cv := separable(t, 1, 30, 100, 1, 72), separable(t, 2, 45, 16)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		net, path := networkOf(t, smallProto), filepath.Join(t.TempDir(), "final.nnet")
		reports := must(Train(t.Context(), eng, net, corpus, cv,
			BatchSize(16), BufferSize(64), LearnRate(0.05), Momentum(0.5), SaveBest(path), Loop(train.Epochs(6))))(t)
		var best train.Totals
		for _, r := range reports {
			if r.Training.Examples() != 203 || r.Validation.Examples() != 61 {
				t.Errorf("epoch %d counted %d and %d frames", r.Epoch, r.Training.Examples(), r.Validation.Examples())
			}
			if r.Best {
				best = r.Validation
			}
		}
		saved := must(ReadNetwork(t.Context(), path))(t)
		wantNear(t, "the saved model", saved.stored, weightsOf(t, net, eng))
		again := must(Evaluate(t.Context(), eng, saved, cv))(t)
		wantNear(t, "its loss", again.Loss(), best.Loss())
		if accuracy := again.Mean("accuracy"); !(accuracy > 0.9) {
			t.Errorf("the accuracy is %v", accuracy)
		}
	})
}

func TestPaddingChangesNoWeight(t *testing.T) {
	corpus, longer := separable(t, 1, 5), separable(t, 1, 5, 20)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var models []*nnet.Network
		for _, batch := range []int{5, 16} {
			net := networkOf(t, smallProto)
			c := must(configure("test", []Option{BatchSize(batch)}, "BatchSize"))(t)
			j := must(newJob(eng, net, c, corpus, longer))(t)
			task := j.task(net)
			must(train.Fit(t.Context(), eng, task, steps{j.shuffler, corpus, true, new(feed.Left)}))(t)
			models = append(models, weightsOf(t, net, eng))
		}
		wantNear(t, "the model", models[1], models[0])
	})
}

func TestTheSeedDecidesTheRun(t *testing.T) {
	corpus := separable(t, 1, 20, 30)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var losses []float64
		for _, seed := range []int{1, 2, 1} {
			reports := must(Train(t.Context(), eng, networkOf(t, smallProto), corpus, corpus,
				Seed(seed), BatchSize(8), Loop(train.Epochs(1), train.Compile(kiln.Deterministic))))(t)
			losses = append(losses, reports[0].Validation.Loss())
		}
		if losses[0] == losses[1] || losses[0] != losses[2] {
			t.Errorf("seeds 1, 2 and 1 gave the losses %v", losses)
		}
	})
}

func TestTheBestModelSurvivesAFailure(t *testing.T) {
	corpus := separable(t, 1, 40)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		net, path := networkOf(t, smallProto), filepath.Join(t.TempDir(), "final.nnet")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var want *nnet.Network
		_, err := Train(ctx, eng, net, corpus, corpus, BatchSize(8), SaveBest(path), Loop(
			train.AfterEpoch(func(train.Report) error {
				want = weightsOf(t, net, eng)
				return nil
			}),
			train.OnProgress(func(p train.Progress) {
				if p.Epoch == 2 {
					cancel()
				}
			})))
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		wantNear(t, "the file", must(nnet.ReadFile(t.Context(), path, kio.Env{}))(t), want)
		wantNear(t, "the engine's model", weightsOf(t, net, eng), want)
	})
}

func TestASpliceInTheNetworkSeesUtterances(t *testing.T) {
	const splice = "<Splice> <InputDim> 2 <OutputDim> 6 <BuildVector> -1:1 </BuildVector>\n"
	corpus := separable(t, 1, 9, 1, 14)
	model := networkOf(t, strings.Replace(smallProto, "<InputDim> 2", "<InputDim> 6", 1))
	transform := networkOf(t, splice)
	joined := &Network{
		Weights: slices.Concat(transform.Weights, model.Weights),
		stored:  &nnet.Network{Components: slices.Concat(transform.stored.Components, model.stored.Components)},
	}
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		apart := must(Evaluate(t.Context(), eng, model, corpus, Transform(transform)))(t)
		together := must(Evaluate(t.Context(), eng, joined, corpus, BatchSize(4), BufferSize(8)))(t)
		wantNear(t, "the loss", together.Loss(), apart.Loss())
	})
}

func TestTrainErrors(t *testing.T) {
	const (
		softmax = "<Softmax> <InputDim> 2 <OutputDim> 2\n"
		affine  = "<AffineTransform> <InputDim> 2 <OutputDim> 2\n"
		splice  = "<Splice> <InputDim> 2 <OutputDim> 2 <BuildVector> 1 </BuildVector>\n"
	)
	good := separable(t, 1, 5)
	features, targets := tablesOf(t, "a [ 1 2\n3 4 ]\n", "a 0 2\n")
	taken := filepath.Join(t.TempDir(), "taken")
	if err := os.Mkdir(taken, 0o777); err != nil {
		t.Fatal(err)
	}
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		run := func(proto string, corpus *Corpus, opts ...Option) error {
			_, err := Train(t.Context(), eng, networkOf(t, proto), corpus, good, opts...)
			return err
		}
		wantError(t, run(affine, good), "must end in a <Softmax>")
		wantError(t, run(softmax, good), "no weights to train")
		wantError(t, run(affine+splice+softmax, good, BatchSize(4)), "takes utterances in order")
		wantError(t, run(smallProto, good, Objective("multitask,xent,3,1")), "cover 3 outputs, but the network has 2")
		wantError(t, run(smallProto, good, Penalties(0, -1)), "Penalties: 0 and -1")
		wantError(t, run(smallProto, nil), "the corpus is nil")
		wantError(t, run(smallProto, numbered(t, 3)), "feats.ark, utterance u0: its frames have 1 values, but",
			"takes 2")
		wantError(t, run(smallProto, good, Transform(networkOf(t, twoSplices))), "gives 4 values a frame", "takes 2")
		wantError(t, run(smallProto, open(t, features, targets)), "ali.ark, utterance a: frame 1 has label 2")
		wantError(t, run(smallProto, good, Momentum(1)), "Momentum: 1 is not from 0 up to 1")
		wantError(t, run(smallProto, good, LengthTolerance(1)), "Train has no option LengthTolerance")
		wantError(t, run(smallProto, good, SaveBest(filepath.Join(taken, "absent", "m"))), "cannot write")
		wantError(t, run(smallProto, good, SaveBest(taken)), taken)
	})
}

func TestKaldiAgreesOnATrainedModel(t *testing.T) {
	forward := testenv.Program(t, "kaldi", "nnet-forward")
	dir := testenv.Shared(t, "data", "kaldi", "steps", "feature-transform")
	features, transformPath := filepath.Join(dir, "feats.ark"), filepath.Join(dir, "transform.nnet")
	corpus := open(t, "ark:"+features, "ark:"+filepath.Join(dir, "targets.ark"))
	transform := must(ReadNetwork(t.Context(), transformPath))(t)
	net := must(ReadNetwork(t.Context(), filepath.Join(dir, "start.nnet")))(t)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		final, theirs := filepath.Join(t.TempDir(), "final.nnet"), filepath.Join(t.TempDir(), "out.ark")
		must(Train(t.Context(), eng, net, corpus, corpus, Transform(transform), BatchSize(8), SaveBest(final),
			Loop(train.Epochs(2))))(t)
		cmd := exec.CommandContext(t.Context(), forward, "--feature-transform="+transformPath, final, "ark:"+features,
			"ark:"+theirs)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		ours := applyTo(t, eng, func(x kiln.Tensor) kiln.Tensor { return net.Forward(transform.Forward(x)) },
			matricesOf(t, features))
		wantNear(t, "posteriors", ours, matricesOf(t, theirs))
	})
}

func TestCompileReachesTheTransform(t *testing.T) {
	corpus := separable(t, 1, 9)
	transform := networkOf(t, "<Splice> <InputDim> 2 <OutputDim> 2 <BuildVector> 1 </BuildVector>\n")
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for _, order := range []Option{BatchSize(4), Streams(1)} {
			var network, all strings.Builder
			for _, opt := range []Option{Loop(train.Compile(kiln.Dump(&network))), Compile(kiln.Dump(&all))} {
				must(Evaluate(t.Context(), eng, networkOf(t, smallProto), corpus, Transform(transform), order, opt))(t)
			}
			if some, every := strings.Count(network.String(), "\n"), strings.Count(all.String(), "\n"); some == 0 ||
				every <= some {
				t.Errorf("the network's programs take %d lines, and all of them %d", some, every)
			}
		}
	})
}
