package speechjob

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/raw"
)

// layout says how utterances are put into batches.
type layout struct {
	rate, stride int
	buckets      int     // the most shapes
	seconds      float64 // of audio in a batch
	sharing      int     // workers that split each batch, or 1 if each takes whole ones
}

// batches is a [data.Source] of the inputs of a network's loss. Utterances of like length share a bucket, and all the
// batches of a bucket have one shape.
type batches struct {
	layout
	all      []bucket
	shuffled bool
	small    bool // its samples are kept in memory
}

type bucket struct {
	utterances            []*utterance
	count                 int // of batches
	rows, samples, labels int // of a worker's part of each
}

const mostCached = 1 << 26 // samples

func (l layout) batches(utterances []*utterance, shuffled bool) *batches {
	b := &batches{layout: l, shuffled: shuffled, small: totalSeconds(utterances)*float64(l.rate) <= mostCached}
	unit := 4 * l.stride
	units := func(u *utterance) int { return ceilDiv(u.length(l.rate), unit) }
	counts := map[int]int{}
	for _, u := range utterances {
		counts[units(u)]++
	}
	edges := leastPadding(counts, l.buckets)
	b.all = make([]bucket, len(edges))
	for _, u := range utterances {
		i, _ := slices.BinarySearch(edges, units(u))
		b.all[i].utterances, b.all[i].labels = append(b.all[i].utterances, u), max(b.all[i].labels, len(u.labels), 1)
	}
	for i := range b.all {
		k := &b.all[i]
		k.samples = edges[i] * unit
		rows := max(int(math.Round(l.seconds*float64(len(k.utterances))/totalSeconds(k.utterances))), l.sharing)
		k.count = ceilDiv(len(k.utterances), rows)
		k.rows = ceilDiv(len(k.utterances), k.count*l.sharing)
	}
	return b
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// leastPadding returns up to so many lengths, such that padding each item to the next of them adds the least.
func leastPadding(counts map[int]int, most int) (edges []int) {
	lengths := slices.Sorted(maps.Keys(counts))
	before := make([]int, len(lengths)+1) // items that are shorter than each length
	for i, length := range lengths {
		before[i+1] = before[i] + counts[length]
	}
	// For each number of buckets, cost[end] is the least padded total of the first end lengths, and the last bucket of
	// those starts at starts[buckets-1][end].
	cost := slices.Repeat([]int{math.MaxInt / 2}, len(before))
	cost[0] = 0
	starts := make([][]int, min(most, len(lengths)))
	for k := range starts {
		starts[k] = make([]int, len(before))
		for end := len(lengths); end > 0; end-- {
			cost[end] = math.MaxInt
			for start := range end {
				total := cost[start] + (before[end]-before[start])*lengths[end-1]
				if total < cost[end] {
					cost[end], starts[k][end] = total, start
				}
			}
		}
	}
	for k, end := len(starts)-1, len(lengths); end > 0; k, end = k-1, starts[k][end] {
		edges = slices.Insert(edges, 0, lengths[end-1])
	}
	return edges
}

// count returns the number of batches in an epoch.
func (b *batches) count() (total int) {
	for _, k := range b.all {
		total += k.count
	}
	return total
}

// plan returns a worker's parts of an epoch's batches, as buckets that hold only those.
func (b *batches) plan(e data.Epoch) (own []bucket) {
	random := feed.Epoch{Seed: e.Seed, Number: e.Number}.Random(0) // alike in every worker
	var parts []bucket
	for _, k := range b.all {
		order := slices.Clone(k.utterances)
		if b.shuffled {
			feed.Shuffle(random, order)
		}
		for i := range k.count {
			whole, shard := order[i*len(order)/k.count:(i+1)*len(order)/k.count], e.Shard%b.sharing
			k.utterances = whole[shard*len(whole)/b.sharing : (shard+1)*len(whole)/b.sharing]
			parts = append(parts, k)
		}
	}
	if b.shuffled {
		feed.Shuffle(random, parts)
	}
	for i, part := range parts {
		if b.sharing > 1 || feed.Epoch(e).Owns(int64(i)) {
			own = append(own, part)
		}
	}
	return feed.From(own, e.Position)
}

// Open implements [data.Source].
func (b *batches) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	const ahead = 4
	return feed.Ahead(ctx, ahead, func(ctx context.Context, send func([]*kiln.Array) bool) error {
		for _, part := range b.plan(e) {
			arrays, err := b.read(ctx, part)
			if err != nil || !send(arrays) {
				return err
			}
		}
		return nil
	})
}

func (b *batches) read(ctx context.Context, k bucket) ([]*kiln.Array, error) {
	samples, labels := make([]float32, k.rows*k.samples), make([]int32, k.rows*k.labels)
	lengths, labelled := make([]int32, k.rows), make([]int32, k.rows)
	err := feed.Parallel(ctx, len(k.utterances), func(i int) error {
		u := k.utterances[i]
		own, err := b.samplesOf(u)
		lengths[i] = int32(copy(samples[i*k.samples:][:k.samples], own))
		labelled[i] = int32(copy(labels[i*k.labels:], u.labels))
		return err
	})
	return []*kiln.Array{
		kiln.NewArray(samples, k.rows, k.samples), kiln.NewArray(lengths),
		kiln.NewArray(labels, k.rows, k.labels), kiln.NewArray(labelled),
	}, err
}

func (b *batches) samplesOf(u *utterance) (samples []float32, _ error) {
	if cached := u.cached.Load(); cached != nil {
		return *cached, nil
	}
	err := u.read(b.rate, func(r *audio.Reader) (err error) {
		samples, err = r.ReadAll()
		return err
	})
	if err == nil && b.small {
		u.cached.Store(&samples)
	}
	return samples, err
}

// digest covers every utterance's length and transcript, and the samples of some.
func digest(utterances []*utterance) (map[string]any, error) {
	const sampled = 64
	sound, targets := sha256.New(), sha256.New()
	for _, u := range utterances {
		fmt.Fprintln(sound, u.start, u.end, u.channel)
		fmt.Fprintf(targets, "%q\n", u.text)
	}
	for _, u := range spread(utterances, sampled) {
		err := u.read(u.recording.info.Rate, func(r *audio.Reader) error { // resampling differs between processors
			samples, err := r.ReadAll()
			sound.Write(raw.Bytes(samples))
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return map[string]any{
		"utterances": len(utterances), "digest": checkpoint.Digest(sound), "targets": checkpoint.Digest(targets),
	}, nil
}
