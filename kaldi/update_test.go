package kaldi

import (
	"context"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/train"
)

// wholeBatches drops the last, partial batch, as Kaldi does.
type wholeBatches struct{ steps }

func (s wholeBatches) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) {
		left := s.corpus.Frames() / int64(s.batch)
		for tuple, err := range s.steps.Open(ctx, e) {
			left--
			if left < 0 || !yield(tuple, err) {
				return
			}
		}
	}
}

// epochInOrder does what nnet-train-frmshuff --randomize=false --minibatch-size=8 --learn-rate=0.05 does.
func epochInOrder(t *testing.T, eng *kiln.Engine, net *Network, corpus *Corpus, opts ...Option) train.Totals {
	t.Helper()
	opts = append([]Option{BatchSize(8), LearnRate(0.05)}, opts...)
	c := must(configure("test", opts, "BatchSize", "BufferSize", "LearnRate", "Momentum", "Transform", "Penalties"))(t)
	j := must(newJob(eng, net, c, corpus))(t)
	task := j.task(net)
	return must(train.Fit(t.Context(), eng, task, wholeBatches{steps{j.shuffler, corpus, false, new(feed.Left)}}))(
		t)[0].Training
}

var lossLines = regexp.MustCompile(`(?s)After (\d+) frames.*AvgLoss: (\S+) .*FRAME_ACCURACY >> (\S+)%`)

func TestUpdateMatchesKaldi(t *testing.T) {
	for name, opts := range map[string][]Option{
		"xent": nil, "learn-rate-coefs": nil, "max-norm": nil, "feature-transform": nil,
		"missing-target": nil, "length-inside-tolerance": nil, "length-outside-tolerance": nil,
		"all-options":      {Momentum(0.5), Penalties(0.05, 0.02)},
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
				wantNear(t, "frames, loss and accuracy",
					[]float64{float64(got.Examples()), got.Loss(), 100 * got.Mean("accuracy")}, figures)
			})
		})
	}
}
