package imagejob

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/optim"
)

const prefetched = 4 // batches

func batches(src data.Source, size int, opts ...data.Option) data.Source {
	return data.Prefetch(data.Batch(src, size, opts...), prefetched)
}

// scheduled is a worker's batches to train on. Each epoch puts the schedule at that epoch's start, so that it holds
// for a run that goes on with another number of steps in an epoch.
type scheduled struct {
	*training
	eng *kiln.Engine
	opt *optim.Optimizer
}

func (s scheduled) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	src := batches(data.Shuffle(s.images), s.BatchSize, data.DropShort())
	if e.Shards > 1 && !s.run.Workers.Async() {
		src = data.Prefetch(parts{data.Shuffle(s.images), s.BatchSize, s.steps()}, prefetched)
	}
	return func(yield func([]*kiln.Array, error) bool) {
		steps := s.opt.State().Filter(func(name string, _ *kiln.Var) bool { return name == "steps" }).At(0)
		done := int64((e.Number-1)*s.updates(s.steps())) + e.Position/int64(s.accumulate())
		if err := s.eng.Set(steps, kiln.Scalar(done)); err != nil {
			yield(nil, err)
			return
		}
		src.Open(ctx, e)(yield)
	}
}

// parts is a shard's part of each batch that one worker alone would have, so that every worker takes the same number of
// steps. If the workers do not divide the size, they take turns at the larger parts. They must not outnumber it.
type parts struct {
	examples    data.Source
	size, count int
}

func (p parts) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	before := func(batch int64) int64 { // how many of the shard's examples come before a batch
		return (batch*int64(p.size) + int64(e.Shards-1-e.Shard)) / int64(e.Shards)
	}
	return func(yield func([]*kiln.Array, error) bool) {
		batch, rest := e.Position, e
		rest.Position = before(batch)
		var part [][]*kiln.Array
		for example, err := range p.examples.Open(ctx, rest) {
			if batch >= int64(p.count) {
				return
			} else if err != nil {
				yield(nil, err)
				return
			}
			part = append(part, example)
			if int64(len(part)) < before(batch+1)-before(batch) {
				continue
			}
			held := data.FromSlice(part, func(example []*kiln.Array) ([]*kiln.Array, error) { return example, nil })
			for stacked, err := range data.Batch(held, len(part)).Open(ctx, data.Epoch{}) {
				if !yield(stacked, err) || err != nil {
					return
				}
			}
			batch, part = batch+1, part[:0]
		}
	}
}

// Digest returns a short text that changes when some images do. It covers their shape and classes, and the pixels and
// labels of up to 256 MiB of them.
func Digest(ctx context.Context, images *data.Images) (string, error) {
	channels, height, width := images.Shape()
	hash := sha256.New()
	fmt.Fprintf(hash, "%d %d %d %q", channels, height, width, images.Classes())
	sample := data.Epoch{Shards: 1 + images.Len()*channels*height*width/checkpoint.Sampled}
	err := eachImage(ctx, images, sample, func(pixels []uint8, label int32) bool {
		hash.Write(pixels)
		fmt.Fprintln(hash, label)
		return true
	})
	return checkpoint.Digest(hash), err
}

// eachImage visits the images of an epoch, until visit returns false.
func eachImage(ctx context.Context, src data.Source, e data.Epoch, visit func(pixels []uint8, label int32) bool) error {
	for example, err := range src.Open(ctx, e) {
		if err != nil {
			return err
		}
		pixels, pixelsErr := kiln.Data[uint8](example[0])
		label, labelErr := kiln.Data[int32](example[1])
		if err := cmp.Or(pixelsErr, labelErr); err != nil || !visit(pixels, label[0]) {
			return err
		}
	}
	return nil
}
