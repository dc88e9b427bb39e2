package kaldi

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"math"
	"strings"

	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/extra"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/raw"
)

func init() {
	extra.Option = func(settings extra.Training) any {
		return option("extra", func(c *config) error {
			c.extra = settings
			return nil
		})
	}
	extra.FromPrototype = func(ctx context.Context, name, text string, seed int) (any, error) {
		stored, _, err := nnet.LoadFrom(ctx, strings.NewReader(text), seed, kio.Env{})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return newNetwork(name, stored), nil
	}
	extra.Digest = func(ctx context.Context, input any) (string, error) {
		if net, ok := input.(*Network); ok {
			return net.digest()
		}
		return input.(*Corpus).digest(ctx)
	}
	extra.WriteAsRead = func(w io.Writer, net any) error { return net.(*Network).stored.Write(w, true) }
	extra.TargetsDigest = func(ctx context.Context, corpus any) (string, error) {
		return corpus.(*Corpus).targetsDigest(ctx)
	}
}

// digest covers every utterance's key and length, in order, and the features, targets and weights of a sample from all
// through the corpus. Where the tables lie makes no difference.
func (c *Corpus) digest(ctx context.Context) (string, error) {
	if err := c.check(); err != nil {
		return "", err
	}
	hash, stride := sha256.New(), int(1+c.frames*int64(c.dim)*4/checkpoint.Sampled)
	var sample []int
	for i, e := range c.entries {
		if fmt.Fprintln(hash, c.key(i), e.frames, e.weight); i%stride == 0 {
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

// targetsDigest covers the targets and the weights of every frame.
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

func (n *Network) digest() (string, error) {
	if err := n.check(); err != nil {
		return "", err
	}
	hash := sha256.New()
	err := n.stored.Write(hash, true)
	return checkpoint.Digest(hash), err
}
