package kaldi_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/train"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleTrain() {
	ctx := context.Background()
	eng, err := kiln.Open("cpu")
	check(err)
	net, err := kaldi.ReadNetwork(ctx, "testdata/nnet.proto")
	check(err)
	transform, err := kaldi.ReadNetwork(ctx, "testdata/transform.nnet")
	check(err)
	corpus, err := kaldi.OpenCorpus(ctx, "ark:testdata/feats.ark", "ark:testdata/ali.ark")
	check(err)

	cv := corpus // a real run holds other utterances out
	reports, err := kaldi.Train(ctx, eng, net, corpus, cv,
		kaldi.Transform(transform), kaldi.LearnRate(0.1), kaldi.Loop(train.Epochs(10)))
	check(err)
	totals, err := kaldi.Evaluate(ctx, eng, net, cv, kaldi.Transform(transform))
	check(err)
	fmt.Printf("%d epochs, %d frames, accuracy %v\n", len(reports), totals.Examples(), totals.Mean("accuracy"))
	check(errors.Join(corpus.Close(), eng.Close()))
	// Output: 10 epochs, 9 frames, accuracy 1
}

func ExampleNetwork_Forward() {
	ctx := context.Background()
	eng, err := kiln.Open("cpu")
	check(err)
	transform, err := kaldi.ReadNetwork(ctx, "testdata/transform.nnet") // a Splice from -1 to 1
	check(err)
	program := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{transform.Forward(in[0])}
	})
	out, err := program.Run(ctx, kiln.NewArray([]float32{1, 2, 3, 4}, 2, 2))
	check(err)
	fmt.Println(out[0])
	check(eng.Close())
	// Output: f32[2 6]{1 2 1 2 3 4 1 2 3 4 3 4}
}
