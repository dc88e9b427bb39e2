package kaldi

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"math"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/raw"
)

// Digest returns two short texts for the identity of [train.Checkpoints]. The first covers every utterance's key and
// length, in order, and up to 256 MiB of utterances from all through the corpus. The second covers every target and
// weight. Where the tables lie makes no difference.
func (c *Corpus) Digest(ctx context.Context) (sample, targets string, err error) {
	if err := c.check(); err != nil {
		return "", "", err
	}
	sample, err = c.sampleDigest(ctx)
	if err == nil {
		targets, err = c.targetsDigest(ctx)
	}
	return sample, targets, err
}

func (c *Corpus) sampleDigest(ctx context.Context) (string, error) {
	hash, stride := sha256.New(), int(1+c.frames*int64(c.dim)*4/checkpoint.Sampled)
	var sample []int
	for i, e := range c.entries {
		fmt.Fprintln(hash, c.key(i), e.frames, e.weight)
		if i%stride == 0 {
			sample = append(sample, i)
		}
	}
	for u, err := range c.utterances(ctx, sample, math.MaxInt) {
		if err != nil {
			return "", err
		}
		hash.Write(raw.Bytes(u.Features.Data))
		hashTargets(hash, u)
	}
	return checkpoint.Digest(hash), nil
}

func (c *Corpus) targetsDigest(ctx context.Context) (string, error) {
	sums := make([][sha256.Size]byte, c.Len())
	err := feed.Parallel(ctx, len(sums), func(i int) error {
		u, hash := scratch.Get().(*batch.Utterance), sha256.New()
		defer scratch.Put(u)
		if err := c.readTargets(i, math.MaxInt, u); err != nil {
			return err
		}
		hashTargets(hash, u)
		hash.Sum(sums[i][:0])
		return nil
	})
	hash := sha256.New()
	for _, sum := range sums {
		hash.Write(sum[:])
	}
	return checkpoint.Digest(hash), err
}

func hashTargets(hash hash.Hash, u *batch.Utterance) {
	pairs := make([]int32, 0, 2*len(u.Targets.Pairs))
	for _, p := range u.Targets.Pairs {
		pairs = append(pairs, p.ID, int32(math.Float32bits(p.Weight)))
	}
	for _, part := range [][]byte{raw.Bytes(pairs), raw.Bytes(u.Targets.Ends), raw.Bytes(u.Weights)} {
		hash.Write(part)
	}
}
