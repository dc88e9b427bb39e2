package batch

import (
	"cmp"
	"context"
	"errors"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/layers"
)

const (
	// maxMargin is the widest context with which utterances are still cut anywhere.
	maxMargin = 1024
	// A block of whole utterances has at most maxLanes streams, and the rows of largeRuns large runs unless one
	// utterance alone is longer.
	maxLanes, largeRuns = 16, 8
)

// Mapper takes utterances through a network, many at a time and in order.
//
// If the network's context is bounded, frames are cut anywhere into runs of a large size, and of a small one for what
// is left at a flush. Otherwise utterances stay whole.
type Mapper struct {
	programs     map[bool]*kiln.Program
	chain        layers.Chain
	whole        bool
	large, small int
}

// NewMapper returns a mapper that applies finish, unless it is nil, to the network's frames. It must be closed.
func NewMapper(
	eng *kiln.Engine, c layers.Chain, finish func(kiln.Tensor) kiln.Tensor, opts ...kiln.CompileOption,
) *Mapper {
	before, after := c.Context()
	m := &Mapper{chain: c, whole: before+after > maxMargin, large: 512, small: 64}
	if eng.GPU() != nil {
		m.large, m.small = 4096, 512
	}
	m.programs = compileModes(eng, c, func(_ *kiln.Graph, arrays ...kiln.Tensor) []kiln.Tensor {
		var y kiln.Tensor
		if in := Unpack(arrays); m.whole {
			y = c.Forward(in.Features, in.Rows)
		} else {
			y = c.Pick(in.Features, in.Rows, in.Marked)
		}
		if finish != nil {
			y = finish(y)
		}
		return []kiln.Tensor{y}
	}, opts)
	return m
}

// Close releases the mapper's programs.
func (m *Mapper) Close() { closeModes(m.programs) }

// Map yields each utterance with the network's output as its features. A nil from src asks for all that came before it
// to be yielded now, and so does an error. Utterances must have the width that the network takes, or no frames.
func (m *Mapper) Map(ctx context.Context, src Utterances, training bool) Utterances {
	return func(yield func(*Utterance, error) bool) {
		p := &mapping{Mapper: m, ctx: ctx, program: m.programs[training], yield: yield}
		p.queue.before, p.queue.after = m.chain.Context()
		p.lanes.streams = func(steps int) int { return min(max(largeRuns*m.large/steps, 1), maxLanes) }
		if err := p.all(src); err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

var errStopped = errors.New("the loop has ended")

// mapping is one pass of a mapper.
type mapping struct {
	*Mapper
	ctx     context.Context
	program *kiln.Program
	yield   func(*Utterance, error) bool

	dim     int
	queue   queue
	lanes   lanes
	block   *Block
	results []float32
	output  []float32 // of the utterance that is under way
}

func (p *mapping) all(src Utterances) error {
	for u, failure := range src {
		var err error
		if failure == nil && u != nil && u.Len() > 0 {
			err = p.add(u)
		} else {
			err = p.flush()
			if err == nil && u != nil && !p.yield(u, nil) {
				return errStopped
			}
		}
		if err := cmp.Or(err, failure); err != nil {
			return err
		}
	}
	return p.flush()
}

func (p *mapping) add(u *Utterance) (err error) {
	p.dim = u.Features.Cols
	if !p.whole {
		p.queue.push(u)
		for err == nil && p.queue.frames >= p.large {
			err = p.runFrames(p.large)
		}
	} else if !p.lanes.add(u) {
		err = p.runLanes()
		p.lanes.add(u)
	}
	return err
}

func (p *mapping) flush() (err error) {
	for err == nil && p.queue.frames > 0 {
		if p.queue.frames > p.large*3/4 {
			err = p.runFrames(p.large)
		} else {
			err = p.runFrames(p.small)
		}
	}
	if err == nil && len(p.lanes.placed) > 0 {
		err = p.runLanes()
	}
	return err
}

func (p *mapping) runFrames(size int) error {
	q := &p.queue
	pieces, _ := q.take(min(size, q.frames))
	p.block = p.block.reset(Shape{Rows: q.before + size + q.after, Streams: 1, Dim: p.dim, Marks: size})
	q.lay(p.block, pieces)
	err, row := p.run(size), 0
	for i := 0; err == nil && i < len(pieces); i++ {
		err = p.collect(pieces[i], row, 1)
		row += pieces[i].to - pieces[i].from
	}
	return err
}

func (p *mapping) runLanes() error {
	shape := Shape{Streams: p.lanes.streams(p.lanes.steps), Dim: p.dim}
	if len(p.lanes.filled) == 1 {
		shape.Streams = 1
	}
	var placed []placement
	p.block, placed = p.lanes.lay(p.block, shape)
	err := p.run(p.block.Rows)
	for i := 0; err == nil && i < len(placed); i++ {
		err = p.collect(piece{placed[i].Utterance, 0, placed[i].Len()}, placed[i].row(p.block), shape.Streams)
	}
	return err
}

func (p *mapping) run(rows int) error {
	width := p.chain.Width(p.dim)
	if len(p.results) < rows*width {
		p.results = make([]float32, rows*width)
	}
	return p.program.RunInto(p.ctx, []*kiln.Array{kiln.NewArray(p.results[:rows*width], rows, width)},
		p.block.Arrays...)
}

// collect takes a piece's results from every stride-th row, and yields its utterance if that is now complete.
func (p *mapping) collect(part piece, row, stride int) error {
	width := p.chain.Width(p.dim)
	if part.from == 0 {
		p.output = make([]float32, 0, part.Len()*width)
	}
	for i := range part.to - part.from {
		p.output = append(p.output, p.results[(row+i*stride)*width:][:width]...)
	}
	if part.to < part.Len() {
		return nil
	}
	mapped := *part.Utterance
	mapped.Features = (kio.Matrix{Rows: part.Len(), Cols: width, Data: p.output})
	if !p.yield(&mapped, nil) {
		return errStopped
	}
	return nil
}
