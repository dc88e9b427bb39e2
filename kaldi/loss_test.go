package kaldi

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestTotalsAreWeightedMeans(t *testing.T) {
	// Through a Softmax these frames are (3/4, 1/4) and (1/2, 1/2).
	features, targets := tablesOf(t, "a [ 1.09861229 0\n0 0 ]\nb [ 1.09861229 0 ]\nc [ 9 9 ]\n",
		"a [ 0 1 ] [ 0 0.25 1 0.75 ]\nb [ 1 1 ]\nc [ 0 1 ]\n")
	corpus := open(t, features, targets,
		FrameWeights("ark:"+writeFile(t, "frames", "a [ 1 2 ]\nb [ 1 ]\nc [ 1 ]\n")),
		UtteranceWeights("ark:"+writeFile(t, "utterances", "a 1\nb 5\nc 0\n")))
	entropy := -0.25*math.Log(0.25) - 0.75*math.Log(0.75)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for objective, want := range map[string]float64{
			"xent":                         (-math.Log(0.75) + 2*(math.Log(2)-entropy) + 5*math.Log(4)) / 8,
			"mse":                          (1.0/16 + 2.0/16 + 5*9.0/16) / 8,
			"multitask,mse,1,1,mse,1,0.25": 0.5*(1.0/16+2.0/16)/3 + 0.25*0.5*(2.0/16+5*9.0/16)/7,
		} {
			for _, batching := range []Option{BatchSize(2), Streams(2)} {
				got := must(Evaluate(t.Context(), eng, networkOf(t, softmax2), corpus, Objective(objective), batching))(
					t)
				wantNear(t, objective, []float64{float64(got.Examples()), got.Loss()}, []float64{3, want})
				if objective == "xent" {
					wantNear(t, "the accuracy", got.Mean("accuracy"), 1.0/8)
				}
			}
		}
	})
	wantNear(t, "the counts", must(corpus.ClassCounts(t.Context()))(t), []float64{1.5, 6.5})
}

func TestTheLastOfARepeatedClassCounts(t *testing.T) {
	features, targets := tablesOf(t, "a [ 0 1 ]\n", "a [ 0 0.9 0 0.3 1 0.4 ]\n")
	got := must(Evaluate(t.Context(), enginetest.Open(t, "cpu"), networkOf(t, softmax2), open(t, features, targets)))(t)
	total := math.Log(1 + math.E)
	wantNear(t, "the loss", []float64{got.Loss()}, []float64{
		(0.3*(math.Log(0.3)+total) + 0.4*(math.Log(0.4)+total-1)) / 0.7,
	})
}

func TestASourceHasItsWeights(t *testing.T) {
	features, targets := tablesOf(t, "a [ 1\n2\n3 ]\nlong [ 1\n2\n3\n4 ]\nunweighted [ 1 ]\n",
		"a 0 1 1\nlong 0 0 0 0\nunweighted 0\n")
	corpus := open(t, features, targets, MaxFrames(3),
		FrameWeights("ark:"+writeFile(t, "frames", "a [ 0.5 2 ]\nlong [ 1 1 1 1 ]\n")))
	var weights [][]float32
	for tuple, err := range corpus.Open(t.Context(), data.Epoch{}) {
		weights = append(weights, must(kiln.Data[float32](must(tuple, err)(t)[2]))(t))
	}
	wantNear(t, "the weights", weights, [][]float32{{0.5, 2}})
}

func TestCommandsInFilesNeedTrust(t *testing.T) {
	testenv.Program(t, "shell", "sh")
	features, targets := "scp:"+writeFile(t, "feats.scp", "a echo '[ 1 ]' |\n"), "ark:"+writeFile(t, "ali.ark", "a 0\n")
	_, err := OpenCorpus(t.Context(), features, targets)
	wantError(t, err, "command")
	wantNear(t, "the frames", open(t, features, targets, TrustFiles()).Frames(), int64(1))
}

func TestNormalizerMatchesKaldis(t *testing.T) {
	t.Chdir(testenv.Shared(t, "data", "speech"))
	if testing.Short() {
		t.Skip("it reads 100,000 frames")
	}
	got := must(open(t, "scp:train/feats.scp", "ark:train/ali.ark").Normalizer(t.Context(), 5))(t)
	wantNear(t, "the transform", got.stored, must(ReadNetwork(t.Context(), "feature_transform.nnet"))(t).stored)
}

func TestEvaluatingLeavesNothingButTotalsOnTheDevice(t *testing.T) {
	eng, net, corpus := enginetest.Open(t, "cpu"), networkOf(t, smallProto), separable(t, 1, 5000)
	var inUse [2]int64
	for i := range inUse {
		must(Evaluate(t.Context(), eng, net, corpus, BatchSize(16)))(t)
		inUse[i], _ = eng.Memory()
	}
	if grown := inUse[1] - inUse[0]; grown >= 4*corpus.Frames() {
		t.Errorf("a second run kept %d bytes more", grown)
	}
}
