package tuning

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/train"
)

// Dataset is examples, and how they are laid out.
type Dataset struct {
	*encoding
	examples []example
	width    int // of a decoder's rows
}

// newDataset packs a decoder's texts into rows. Each text goes into the fullest row that has room for it.
func newDataset(e *encoding, examples []example) *Dataset {
	if e.objective != nextToken {
		return &Dataset{encoding: e, examples: examples}
	}
	const leastWidth, unit = 256, 64
	slices.SortStableFunc(examples, func(a, b example) int { return b.tokens() - a.tokens() })
	d := &Dataset{encoding: e, width: min(max((examples[0].tokens()+unit-1)/unit*unit, leastWidth), e.length)}
	byRoom := make([][]int, d.width+1)
	for _, x := range examples {
		room := x.tokens()
		for room < d.width && len(byRoom[room]) == 0 {
			room++
		}
		at := len(d.examples)
		if room < d.width {
			at, byRoom[room] = byRoom[room][0], byRoom[room][1:]
		} else {
			d.examples = append(d.examples, example{})
		}
		to := &d.examples[at]
		to.texts, to.targets = append(to.texts, x.texts...), append(to.targets, x.targets...)
		byRoom[room-x.tokens()] = append(byRoom[room-x.tokens()], at)
	}
	return d
}

// Unit returns what the loss is a mean over, in the plural, and their number.
func (d *Dataset) Unit() (name string, count int64) {
	if d.objective != nextToken {
		return map[objective]string{classes: "texts", pairs: "pairs"}[d.objective], int64(len(d.examples))
	}
	for _, x := range d.examples {
		for _, target := range x.targets {
			if target != ignored {
				count++
			}
		}
	}
	return "tokens", count
}

// Len returns the number of rows.
func (d *Dataset) Len() int { return len(d.examples) }

// Digest covers every token and target.
func (d *Dataset) Digest() string {
	hash := sha256.New()
	for _, x := range d.examples {
		for _, ids := range append(slices.Clip(x.texts), x.targets) {
			fmt.Fprintln(hash, len(ids))
			hash.Write(raw.Bytes(ids))
		}
	}
	return checkpoint.Digest(hash)
}

// UsualBatch returns the number of rows in a step. A decoder's make up a number of tokens that suits the device.
func (d *Dataset) UsualBatch(eng *kiln.Engine) int {
	switch {
	case d.objective != nextToken:
		return 32
	case eng.GPU() != nil:
		return max(4096/d.width, 1)
	}
	return max(1024/d.width, 1)
}

// batches returns the inputs of [objective.loss], for so many rows at a time. Workers split each batch, or else take
// whole ones.
func (d *Dataset) batches(size int, shuffled, split bool) data.Source {
	numbers := make([]int32, len(d.examples))
	for i := range numbers {
		numbers[i] = int32(i)
	}
	src := data.FromArrays(kiln.NewArray(numbers))
	if shuffled {
		src = data.Shuffle(src)
	}
	return data.Prefetch(laidOut{d, data.Batch(src, size), split}, 4)
}

// laidOut turns batches of the examples' numbers into their arrays.
type laidOut struct {
	*Dataset
	numbers data.Source
	split   bool
}

func (l laidOut) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) {
		whole, part, parts := e, 0, 1
		if l.split && e.Shards > 1 {
			whole.Shard, whole.Shards, part, parts = 0, 0, e.Shard, e.Shards
		}
		for batch, err := range l.numbers.Open(ctx, whole) {
			var numbers []int32
			if err == nil {
				numbers, err = kiln.Data[int32](batch[0])
			}
			if err != nil {
				yield(nil, err)
				return
			}
			numbers = numbers[part*len(numbers)/parts : (part+1)*len(numbers)/parts]
			if len(numbers) > 0 && !yield(l.arrays(numbers), nil) {
				return
			}
		}
	}
}

// arrays pads an encoder's rows to a power of two, so that there are few shapes.
func (d *Dataset) arrays(numbers []int32) []*kiln.Array {
	width := d.width
	for _, i := range numbers {
		for width < d.examples[i].tokens() {
			width = max(2*width, 32)
		}
	}
	var targets []int32
	rows := textmodel.NewPacking(d.ck.Config, width)
	for _, i := range numbers {
		rows.NewRow()
		for _, text := range d.examples[i].texts {
			rows.Add(text, nil)
		}
		targets = append(targets, d.examples[i].targets...)
		if d.objective == nextToken {
			targets = append(targets, slices.Repeat([]int32{ignored}, rows.Room())...)
		}
	}
	if d.objective == pairs {
		return rows.Arrays()
	}
	return append(rows.Arrays(), kiln.NewArray(targets))
}

// similarityScale multiplies the cosines of pairs, as in sentence-transformers.
const similarityScale = 20

func (o objective) loss(model *textmodel.Model) train.Loss {
	return func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
		rows, targets := textmodel.RowsOf(in), in[len(in)-1]
		var scores kiln.Tensor
		switch o {
		case nextToken:
			m.Count(targets.NotEqual(ignored))
			return nn.CrossEntropy(model.Logits(model.Hidden(rows).Flatten(0, 1)), targets)
		case classes:
			scores = model.Classify(rows, 1).Squeeze(1)
		case pairs: // each query must find its positive among those of the batch
			x := model.Embed(rows, 2)
			x = x.Div(x.Square().Sum(-1).Maximum(1e-24).Sqrt().Unsqueeze(-1))
			scores = x.At(1, 0).MatMul(x.At(1, 1).T()).Mul(similarityScale)
			targets = m.Graph().Arange(kiln.Int32, x.Dim(0))
		}
		m.Add("accuracy", scores.ArgMax(1).Equal(targets))
		return nn.CrossEntropy(scores, targets)
	}
}
