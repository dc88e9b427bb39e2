package generate

import (
	"context"
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
)

// device is the scheduler's programs and variables. The model and the draw are programs of their own, which meet in
// a variable, so that a new way of drawing does not compile the model again.
type device struct {
	Settings
	eng   *kiln.Engine
	model *textmodel.Model

	state struct {
		Caches []*nn.Cache
		Latest *kiln.Var         // the token last drawn in each lane
		Seen   *kiln.Var         // [lanes, vocabulary]: whether a lane's text has a token, if it has a penalty
		Scores map[int]*kiln.Var // [rows, vocabulary], by the rows
	}
	programs map[any]*kiln.Program

	// Sizes are rounded up to these times a power of growth, so that there are few compiles.
	leastTokens, leastPages, growth int
}

func newDevice(eng *kiln.Engine, model *textmodel.Model, s Settings) *device {
	d := &device{Settings: s, eng: eng, model: model, programs: map[any]*kiln.Program{}}
	d.leastTokens, d.leastPages, d.growth = 16, 128/pageSize, 2
	if eng.GPU() != nil { // where compiles cost more, and padding less
		d.leastTokens, d.leastPages, d.growth = 64, 512/pageSize, 4
	}
	d.state.Caches = model.NewCaches((1 + pagesFor(s.Places)) * pageSize)
	d.state.Latest = kiln.NewBuffer(kiln.Int32, kiln.Init{}, 1+s.Batch)
	d.state.Seen = kiln.NewBuffer(kiln.Bool, kiln.Init{}, 1+s.Batch, model.Config.Vocabulary)
	d.state.Scores = map[int]*kiln.Var{}
	return d
}

func (d *device) close() error {
	for _, p := range d.programs {
		p.Close()
	}
	return d.eng.Release(kiln.Vars(&d.state))
}

func (d *device) program(key any, step kiln.Step) *kiln.Program {
	if d.programs[key] == nil {
		d.programs[key] = d.eng.Compile(step, d.Compile...)
	}
	return d.programs[key]
}

func roundUp(n, least, growth int) int {
	for least < n {
		least *= growth
	}
	return least
}

func (d *device) rows(batch []*sequence) int { return min(roundUp(len(batch), 1, 2), d.Batch) }

// The columns of a row of the model's input. The tokens follow, and then the pages.
const (
	laneColumn = iota
	offsetColumn
	lastColumn // which token is the last that is not padding
	tokenColumn
)

// onDevice stands for the token last drawn in the lane, which the host may not have yet.
const onDevice = -1

// forward queues the model on the next count tokens of each sequence.
func (d *device) forward(ctx context.Context, batch []*sequence, count int) error {
	rows, width, longest := d.rows(batch), 1, 0
	if count > 1 {
		width = min(roundUp(count, d.leastTokens, d.growth), d.Chunk)
	}
	for _, seq := range batch {
		longest = max(longest, seq.fed+width)
	}
	columns := tokenColumn + width + roundUp(pagesFor(longest), d.leastPages, d.growth)
	table := make([]int32, rows*columns)
	for i, seq := range batch {
		row := table[i*columns:][:columns]
		row[laneColumn], row[offsetColumn], row[lastColumn] = int32(seq.lane), int32(seq.fed), int32(count-1)
		row[tokenColumn] = onDevice
		copy(row[tokenColumn:][:count], seq.tokens[min(seq.fed, len(seq.tokens)):])
		copy(row[tokenColumn+width:], seq.pages)
	}
	if d.state.Scores[rows] == nil {
		d.state.Scores[rows] = kiln.NewBuffer(kiln.Float32, kiln.Init{}, rows, d.model.Config.Vocabulary)
	}
	p := d.program([2]int{rows, width}, func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		ids, pages := in[0].Slice(1, tokenColumn, tokenColumn+width), in[0].Slice(1, tokenColumn+width, in[0].Dim(1))
		latest := g.Read(d.state.Latest).Take(0, in[0].At(1, laneColumn))
		ids = kiln.Where(ids.Equal(onDevice), latest.Unsqueeze(1), ids)
		places := pages.Unsqueeze(2).Mul(pageSize).Add(g.Arange(kiln.Int32, pageSize)).Flatten(1, 2)
		hidden := d.model.Continue(ids, in[0].At(1, offsetColumn), places, d.state.Caches)
		if width > 1 {
			hidden = hidden.Gather(1, in[0].At(1, lastColumn).Reshape(rows, 1, 1))
		}
		g.Assign(d.state.Scores[rows], d.model.Logits(hidden.Squeeze(1)))
		return nil
	})
	_, err := p.Run(ctx, kiln.NewArray(table, rows, columns))
	return err
}

// remember marks the tokens that a sequence has so far, and no others, in its lane.
func (d *device) remember(ctx context.Context, seq *sequence) error {
	seen := make([]bool, d.model.Config.Vocabulary)
	for _, token := range seq.tokens {
		seen[token] = true
	}
	p := d.program("remember", func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		g.Assign(d.state.Seen, g.Read(d.state.Seen).Put(0, in[0], in[1]))
		return nil
	})
	_, err := p.Run(ctx, kiln.NewArray([]int32{int32(seq.lane)}), kiln.NewArray(seen, 1, len(seen)))
	return err
}

// draw queues the choice of each sequence's next token, from the scores of the last forward.
func (d *device) draw(ctx context.Context, batch []*sequence) (*kiln.Array, error) {
	rows := d.rows(batch)
	var need stages
	table := make([]float32, rows*samplingColumns)
	for i, seq := range batch {
		// The number follows from the seed and the place in the text alone.
		uniform := rand.New(rand.NewPCG(seq.Seed, uint64(seq.length()-len(seq.Prompt)))).Float32()
		row := table[i*samplingColumns:]
		row[laneColumn], row[uniformColumn] = float32(seq.lane), uniform
		seq.write(row, &need)
	}
	p := d.program(need, func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		scores, lanes := g.Read(d.state.Scores[in[0].Dim(0)]), in[0].At(1, laneColumn).Cast(kiln.Int32)
		var seen kiln.Tensor
		if need.penalty {
			seen = g.Read(d.state.Seen).Take(0, lanes)
		}
		tokens := need.choose(scores, seen, in[0]).Cast(kiln.Int32)
		g.Assign(d.state.Latest, g.Read(d.state.Latest).Put(0, lanes, tokens.Maximum(0)))
		if need.penalty {
			seen = seen.Or(tokens.Unsqueeze(1).Equal(g.Arange(kiln.Int32, scores.Dim(1))))
			g.Assign(d.state.Seen, g.Read(d.state.Seen).Put(0, lanes, seen))
		}
		return []kiln.Tensor{tokens}
	})
	out, err := p.Run(ctx, kiln.NewArray(table, rows, samplingColumns))
	if err != nil {
		return nil, err
	}
	return out[0], nil
}
