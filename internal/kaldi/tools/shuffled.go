package tools

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/batch"
)

const maxWorkers = 1024

func trainShuffled(f *flags) func(*session) error {
	t := newTrainer(f)
	t.weightedOnly = true
	var (
		size    int
		workers string
	)
	f.bool(&t.randomize, "randomize", true, "Shuffle the frames")
	f.atLeast(&size, "randomizer-size", 32768, 1, "Frames that are shuffled at a time")
	f.int(&t.seed, "randomizer-seed", 777, "Decides the order of the frames, and dropout")
	f.atLeast(&t.lanes, "minibatch-size", 256, 1, "Frames in a step")
	f.int(&t.maxFrames, "max-frames", 360_000, maxFramesHelp)
	f.string(&t.uttWeights, "utt-weights", "", "A table with a weight for each utterance")
	f.string(&workers, "num-workers", cmp.Or(os.Getenv("KILN_WORKERS"), "1"),
		"Workers that share the batches, each on a GPU or on some cores; KILN_WORKERS sets the default")
	run := t.runWith(func() error { return t.shuffledEpoch(size, t.lanes) })
	return func(s *session) error {
		t.workers, _ = strconv.Atoi(workers)
		if t.workers < 1 || t.workers > maxWorkers {
			return fmt.Errorf("--num-workers or KILN_WORKERS: %q is not a number from 1 to %d", workers, maxWorkers)
		}
		return run(s)
	}
}

// frameWorker takes a run of the batches of each block.
type frameWorker struct {
	*trainer
	eng    *kiln.Engine
	frames int          // in a batch
	shared *dist.Worker // nil if no other worker changes the model
	steps  int
	held   int // its batches in the shuffler that it has yet to run

	form     batch.Form
	shuffler *batch.Shuffler
	program  *kiln.Program
}

func (t *trainer) shuffledEpoch(size, frames int) error {
	if max(size, frames) > batch.MaxFrames {
		return fmt.Errorf("--randomizer-size and --minibatch-size must be at most %d", batch.MaxFrames)
	}
	var workers []*frameWorker
	for _, eng := range t.engines {
		workers = append(workers, &frameWorker{trainer: t, eng: eng, frames: frames})
	}
	if t.workers == 1 || t.crossValidate {
		return t.distribute(workers, size, frames)
	}
	master, err := dist.NewMaster(t.model.Vars())
	if err != nil {
		return err
	}
	defer master.Close()
	for _, w := range workers {
		w.shared, err = master.Join(t.ctx, w.eng)
		if err != nil {
			return err
		}
	}
	if err := t.distribute(workers, size, frames); err != nil {
		return err
	}
	return mergeWorkers(workers)
}

// mergeWorkers gives the first worker all the change that the others have kept, and has it go on alone with the
// [feed.ClosingSteps] that it has put off.
func mergeWorkers(workers []*frameWorker) error {
	first := workers[0]
	if first.shared == nil {
		return nil
	}
	for _, w := range slices.Backward(workers) {
		if err := w.shared.Exchange(w.ctx); err != nil {
			return err
		}
		w.shared = nil
	}
	return first.run(0)
}

// distribute shuffles the frames, and has the workers take the batches.
func (t *trainer) distribute(workers []*frameWorker, size, frames int) error {
	var random *rand.Rand
	if t.randomize && !t.crossValidate {
		random = feed.Epoch{Seed: uint64(t.seed)}.Random(0)
	}
	hold := 0
	if workers[0].shared != nil {
		hold = min(feed.ClosingSteps, max(size/frames/len(workers), 1))
	}
	for b, err := range batch.Pools(t.ctx, t.examples, t.transform, size, frames, random) {
		if err != nil {
			return err
		}
		var running sync.WaitGroup
		batches, n := b.Frames/frames, len(workers)
		if (batches+n-1)/n < hold { // the last block, and too short to share
			if err := mergeWorkers(workers); err != nil {
				return err
			}
			n, hold = 1, 0
		}
		errs, cut := make([]error, n), func(i int) int { return (batches*i + n - 1) / n }
		for i, w := range workers[1:n] {
			running.Go(func() { errs[i+1] = w.take(b, cut(i+1), cut(i+2), 0) })
		}
		errs[0] = workers[0].take(b, 0, cut(1), hold)
		running.Wait()
		err = cmp.Or(errs...)
		if err == nil && t.workers > 1 {
			err = t.count(b.Frames)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// take runs the batches that were put off, and then a block's from one up to another, of which it puts off the last
// few.
func (w *frameWorker) take(b *batch.Block, from, to, hold int) error {
	err := w.run(0)
	if err == nil {
		err = w.fit(b)
	}
	if err == nil {
		err = w.shuffler.Fill(w.ctx, b, !w.crossValidate)
	}
	if err == nil && from > 0 {
		err = w.shuffler.Seek(from * w.frames)
	}
	if err != nil {
		return err
	}
	w.held = to - from
	return w.run(hold)
}

// run takes steps until only so many of its batches are left.
func (w *frameWorker) run(hold int) (err error) {
	for ; w.held > hold && err == nil; w.held-- {
		_, err = w.program.Run(w.ctx)
		switch {
		case err != nil:
		case w.shared != nil:
			w.steps++
			if w.steps%feed.ExchangeEvery == 0 {
				err = w.shared.Blend(w.ctx, 1/float64(w.workers))
			}
		case w.workers == 1:
			err = w.count(w.frames)
		}
	}
	return err
}

// fit makes the shuffler and the step for the first block, and again when the targets have become wider.
func (w *frameWorker) fit(b *batch.Block) error {
	if b.Form == w.form {
		return nil
	}
	if w.shuffler != nil {
		w.program.Close()
		if err := w.shuffler.Close(); err != nil {
			return err
		}
	}
	w.form, w.shuffler = b.Form, batch.NewShuffler(w.eng, b.Shape, w.frames, w.transform, w.precision)
	w.program = w.compile(w.eng, func(g *kiln.Graph, _ []kiln.Tensor) minibatch {
		features, targets := w.shuffler.Next(g)
		return minibatch{features: features, targets: targets, frames: w.frames}
	})
	return nil
}
