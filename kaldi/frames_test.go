package kaldi

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// twoSplices needs the clamped output of one Splice as the context of another.
const twoSplices = `<Nnet>
<Splice> 2 1 [ -2 1 ]
<AddShift> 2 2 <LearnRateCoef> 0 [ 0 1000 ]
<Splice> 4 2 [ -1 3 ]
</Nnet>`

// splicedTwice returns what twoSplices makes of each frame of a numbered corpus.
func splicedTwice(lengths []int) (rows [][]float32) {
	for _, length := range lengths {
		first := len(rows)
		clamp := func(i int) int { return min(max(i, first), first+length-1) }
		for i := first; i < first+length; i++ {
			var row []float32
			for _, j := range []int{clamp(i - 1), clamp(i + 3)} {
				row = append(row, float32(clamp(j-2)), float32(clamp(j+1)+1000))
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// probe reads what the steps of an epoch would get.
type probe struct {
	steps
	step *kiln.Program
	want [][]float32
}

func newProbe(t *testing.T, eng *kiln.Engine, lengths []int, size, batch int) probe {
	transform, corpus := networkOf(t, twoSplices).layers(), numbered(t, lengths...)
	l := layout{size: size, dim: 1, classes: 1000, form: corpus.form}
	l.before, l.after = transform.Context()
	s := newShuffler(eng, l, batch, transform)
	step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		frames, targets := s.Next(g)
		return []kiln.Tensor{frames, targets.IDs}
	})
	return probe{steps{s, corpus, true, new(feed.Left)}, step, splicedTwice(lengths)}
}

// epoch returns the labels of each batch, without the padding, having checked their frames.
func (p probe) epoch(t *testing.T, e data.Epoch) (batches [][]int) {
	t.Helper()
	for _, err := range p.Open(t.Context(), e) {
		if err != nil {
			t.Fatal(err)
		}
		if n := len(batches); n > 0 && len(batches[n-1]) < p.batch {
			t.Fatalf("batch %d has padding, and is not the last", n-1)
		}
		out := must(p.step.Run(t.Context()))(t)
		frames := must(kiln.Data[float32](out[0]))(t)
		var batch []int
		for i, label := range must(kiln.Data[int](out[1]))(t) {
			if label == layers.Padding {
				continue
			}
			if got := frames[4*i:][:4]; !slices.Equal(got, p.want[label]) {
				t.Fatalf("frame %d is %v, want %v", label, got, p.want[label])
			}
			batch = append(batch, label)
		}
		batches = append(batches, batch)
	}
	return batches
}

func TestEveryFrameComesOnceWithItsContext(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for _, c := range []struct {
			lengths     []int
			size, batch int
		}{
			{[]int{1, 70, 2, 1, 9, 3, 17}, 12, 4}, // one utterance spans many buffers
			{[]int{8, 8, 8}, 8, 4},                // edges coincide, and there is no padding
			{[]int{5, 1, 7}, 1, 1},                // the context is wider than the buffer
			{[]int{3}, 16, 8},
		} {
			p := newProbe(t, eng, c.lengths, c.size, c.batch)
			for _, shards := range []int{1, 3} {
				var all []int
				for shard := range shards {
					all = append(all,
						slices.Concat(p.epoch(t, data.Epoch{Seed: 5, Shard: shard, Shards: shards})...)...)
				}
				slices.Sort(all)
				if len(all) != len(p.want) || len(slices.Compact(all)) != len(p.want) {
					t.Errorf("%v in %d shards gave the frames %v", c, shards, all)
				}
			}
		}
	})
}

func TestAPositionContinuesAnEpoch(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		p := newProbe(t, eng, []int{4, 15, 2, 9}, 12, 4)
		whole := p.epoch(t, data.Epoch{Number: 2})
		for position := range len(whole) + 3 {
			rest := p.epoch(t, data.Epoch{Number: 2, Position: int64(position)})
			wantNear(t, fmt.Sprint("from ", position), rest, whole[min(position, len(whole)):])
		}
	})
}

func TestEachEpochHasItsOwnOrder(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for name, p := range map[string]probe{
			"frames":     newProbe(t, eng, []int{20}, 20, 10),
			"utterances": newProbe(t, eng, slices.Repeat([]int{1}, 20), 1, 1),
		} {
			orders := map[string]bool{}
			for _, e := range []data.Epoch{{}, {Seed: 1}, {Number: 1}, {}} {
				orders[fmt.Sprint(p.epoch(t, e))] = true
			}
			if len(orders) != 3 {
				t.Errorf("three different epochs gave %d orders of %s", len(orders), name)
			}
		}
	})
}
