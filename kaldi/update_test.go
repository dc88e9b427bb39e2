package kaldi

import (
	"context"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/enginetest"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/testenv"
	"github.com/kiln/kiln/train"
)

// wholeBatches drops the last, partial batch, as Kaldi does.
type wholeBatches struct{ steps }

func (s wholeBatches) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) {
		left := s.corpus.Frames() / int64(s.batch)
		for tuple, err := range s.steps.Open(ctx, e) {
			if left--; left < 0 || !yield(tuple, err) {
				return
			}
		}
	}
}

// epochInOrder does what nnet-train-frmshuff --randomize=false --minibatch-size=8 --learn-rate=0.05 does.
func epochInOrder(t *testing.T, eng *kiln.Engine, net *Network, corpus *Corpus, opts ...Option) train.Totals {
	t.Helper()
	opts = append([]Option{BatchSize(8), LearnRate(0.05)}, opts...)
	c := must(configure("test", opts, "BatchSize", "BufferSize", "LearnRate", "Momentum", "Transform"))(t)
	j := must(newJob(eng, net, c, corpus))(t)
	task := train.Task{Model: net, Optimizer: must(j.optimizer(c))(t), Loss: j.loss}
	return must(train.Fit(t.Context(), eng, task, wholeBatches{steps{j.shuffler, corpus, false}}))(t)[0].Training
}

var lossLines = regexp.MustCompile(`(?s)After (\d+) frames.*AvgLoss: (\S+) .*FRAME_ACCURACY >> (\S+)%`)

func TestUpdateMatchesKaldi(t *testing.T) {
	for name, opts := range map[string][]Option{
		"xent": nil, "learn-rate-coefs": nil, "max-norm": nil, "feature-transform": nil,
		"missing-target": nil, "length-inside-tolerance": nil, "length-outside-tolerance": nil,
		"momentum":         {Momentum(0.9)},
		"small-randomizer": {BatchSize(7), BufferSize(16), Momentum(0.5)},
	} {
		t.Run(name, func(t *testing.T) {
			dir := testenv.Shared(t, "data", "kaldi", "steps", name) + string(filepath.Separator)
			corpus := open(t, "ark:"+dir+"feats.ark", "ark:"+dir+"targets.ark")
			net := must(ReadNetwork(t.Context(), dir+"start.nnet"))(t)
			if name == "feature-transform" {
				opts = append(opts, Transform(must(ReadNetwork(t.Context(), dir+"transform.nnet"))(t)))
			}
			want := must(nnet.ReadFile(t.Context(), dir+"expected.txt", kio.Env{}))(t)
			var figures []float64
			for _, text := range lossLines.FindStringSubmatch(string(must(os.ReadFile(dir + "loss.txt"))(t)))[1:] {
				figures = append(figures, must(strconv.ParseFloat(text, 64))(t))
			}
			enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				got := epochInOrder(t, eng, net, corpus, opts...)
				wantNear(t, "the model", weightsOf(t, net, eng), want)
				wantNear(t, "frames, loss and accuracy", []float64{float64(got.Examples()), got.Loss(), 100 * got.Mean("accuracy")}, figures)
			})
		})
	}
}

// No stored case trains an AddShift or a Rescale, or limits the norm of frozen weights, so Kaldi itself is asked.
func TestUpdateMatchesKaldisTrainer(t *testing.T) {
	trainer := testenv.Program(t, "kaldi", "nnet-train-frmshuff")
	dir := testenv.Shared(t, "data", "kaldi", "steps", "xent")
	features, targets := "ark:"+filepath.Join(dir, "feats.ark"), "ark:"+filepath.Join(dir, "targets.ark")
	net := networkOf(t, `<AddShift> <InputDim> 5 <OutputDim> 5 <InitParam> 0.1 <LearnRateCoef> 0.5
<Rescale> <InputDim> 5 <OutputDim> 5 <InitParam> 0.9 <LearnRateCoef> 2
<AffineTransform> <InputDim> 5 <OutputDim> 6 <ParamStddev> 0.5 <LearnRateCoef> 0 <MaxNorm> 0.8
<Sigmoid> <InputDim> 6 <OutputDim> 6
<AffineTransform> <InputDim> 6 <OutputDim> 4 <ParamStddev> 0.5 <BiasLearnRateCoef> 0
<Softmax> <InputDim> 4 <OutputDim> 4
`)
	start, end := filepath.Join(t.TempDir(), "start.nnet"), filepath.Join(t.TempDir(), "end.nnet")
	if err := net.stored.WriteFile(t.Context(), start, true, kio.Env{}); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), trainer, "--use-gpu=no", "--randomize=false", "--minibatch-size=8",
		"--learn-rate=0.05", "--momentum=0.5", features, targets, start, end)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	want := must(nnet.ReadFile(t.Context(), end, kio.Env{}))(t)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		epochInOrder(t, eng, net, open(t, features, targets), Momentum(0.5))
		wantNear(t, "the model", weightsOf(t, net, eng), want)
	})
}
