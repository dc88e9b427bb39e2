package layers

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/nn"
)

// Carry keeps the state of each LSTM from one step to the next, for a fixed number of streams. The zero value is ready.
type Carry struct {
	layers []*nnet.Component
	// State holds each layer's cells, then its projection.
	State []*kiln.Var
}

// NewCarry returns a carry whose State is complete before any step is traced.
func NewCarry(chain Chain, streams int) (c Carry) {
	for _, l := range chain.all() {
		if l.Type == nnet.LstmProjected {
			c.of(l, streams)
		}
	}
	return c
}

func (c *Carry) of(l Layer, streams int) []*kiln.Var {
	for i, known := range c.layers {
		if known == l.Component {
			return c.State[2*i : 2*i+2]
		}
	}
	c.layers = append(c.layers, l.Component)
	for _, width := range []int{l.CellDim, l.Out} {
		c.State = append(c.State, kiln.NewBuffer(kiln.Float32, kiln.Init{}, streams, width))
	}
	return c.State[len(c.State)-2:]
}

func lstm(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	g := x.Graph()
	follows, _ := r.inner(x)
	d := newDirection(l, g, "", r.streams())
	if r.Carry == nil {
		y, _ := d.run(x, follows, d.zero)
		return y
	}
	state := r.Carry.of(l, r.streams())
	resumes := r.Resumes.Reshape(1, -1, 1).Pad(0, 0, follows.Dim(0)-1, 0)
	y, final := d.run(x, follows.Or(resumes.NotEqual(0)), tensors{g.Read(state[0]), g.Read(state[1])})
	g.Assign(state[0], final[0])
	g.Assign(state[1], final[1])
	return y
}

func blstm(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	follows, precedes := r.inner(x)
	f, b := newDirection(l, x.Graph(), "f_", r.streams()), newDirection(l, x.Graph(), "b_", r.streams())
	b.backwards = true
	if r.Literal {
		b.mispaired = follows
	}
	forward, _ := f.run(x, follows, f.zero)
	backward, _ := b.run(x, precedes, b.zero)
	return kiln.Concat(1, forward, backward)
}

// direction is one pass of a projected LSTM with peepholes. Its gates are in the order g, i, f, o.
//
// Its backward pass is written out, because Kaldi clips errors in the middle of it, and because the gradient of each
// weight is then one product over all frames.
type direction struct {
	Layer
	name                  string
	backwards             bool
	recurrent, projection kiln.Tensor
	peepI, peepF, peepO   kiln.Tensor
	zero                  tensors     // a state: cells and projection
	mispaired             kiln.Tensor // under [Rows.Literal], which frames have one before them
}

func newDirection(l Layer, g *kiln.Graph, name string, streams int) direction {
	read := func(param string) kiln.Tensor { return g.Read(l.variable(name + param)) }
	d := direction{
		Layer: l, name: name, recurrent: read("w_gifo_r"), projection: read("w_r_m"),
		peepI: read("peephole_i_c"), peepF: read("peephole_f_c"), peepO: read("peephole_o_c"),
	}
	d.zero = tensors{g.Full(kiln.Float32, 0, streams, l.CellDim), g.Full(kiln.Float32, 0, streams, d.projection.Dim(0))}
	return d
}

// run returns the output for the rows of x, and the last state. A frame gets the state before it where linked is true.
func (d direction) run(x, linked kiln.Tensor, start tensors) (y kiln.Tensor, final tensors) {
	input := nn.Affine(x, d.variable(d.name+"w_gifo_x"), d.variable(d.name+"bias")).
		Reshape(linked.Dim(0), linked.Dim(1), -1)
	final, kept := scan(start, tensors{input, linked}, d.backwards, d.forward)
	y, gates, cells, hidden, cellsBefore, yBefore := kept[0], kept[1], kept[2], kept[3], kept[4], kept[5]
	forgotten := cellsBefore
	if !d.mispaired.IsZero() {
		yBefore, forgotten = kiln.Where(d.mispaired, y.Pad(0, 1, -1, 0), 0),
			kiln.Where(d.mispaired, cells.Pad(0, 1, -1, 0), 0)
	}
	return y.WithGrad(func(dy kiln.Tensor) tensors {
		_, back := scan(d.zero, tensors{dy, gates, cells, forgotten, linked}, !d.backwards, d.backward)
		dGates, each := back[0], back[0].Split(2, 4)
		return tensors{
			dGates, outer(dGates, yBefore), outer(back[1], hidden),
			each[1].Mul(cellsBefore).Sum(0, 1), each[2].Mul(cellsBefore).Sum(0, 1), each[3].Mul(cells).Sum(0, 1),
		}
	}, input, d.recurrent, d.projection, d.peepI, d.peepF, d.peepO).Flatten(0, 1), final
}

func (d direction) forward(state, in tensors) (next, out tensors) {
	input, linked := in[0], in[1]
	before, yBefore := kiln.Where(linked, state[0], 0), kiln.Where(linked, state[1], 0)
	sums := input.Add(yBefore.MatMul(d.recurrent.T())).Split(1, 4)
	g := sums[0].Tanh()
	i := sums[1].Add(before.Mul(d.peepI)).Sigmoid()
	f := sums[2].Add(before.Mul(d.peepF)).Sigmoid()
	cells := clip(g.Mul(i).Add(before.Mul(f)), d.CellClip)
	o := sums[3].Add(cells.Mul(d.peepO)).Sigmoid()
	hidden := cells.Tanh().Mul(o)
	y := hidden.MatMul(d.projection.T())
	return tensors{cells, y}, tensors{y, kiln.Concat(1, g, i, f, o), cells, hidden, before, yBefore}
}

// backward's state is the error that the next frame sends to the cells and to the projection.
func (d direction) backward(state, in tensors) (next, out tensors) {
	dy, gates, squashed, before, linked := in[0].Add(state[1]), in[1].Split(1, 4), in[2].Tanh(), in[3], in[4]
	g, i, f, o := gates[0], gates[1], gates[2], gates[3]
	dHidden := dy.MatMul(d.projection)
	do := dHidden.Mul(squashed).Mul(sigmoidSlope(o))
	dCells := clip(dHidden.Mul(o).Mul(tanhSlope(squashed)).Add(state[0]).Add(do.Mul(d.peepO)), d.CellDiffClip)
	dg := clip(dCells.Mul(i).Mul(tanhSlope(g)), d.DiffClip)
	di := clip(dCells.Mul(g).Mul(sigmoidSlope(i)), d.DiffClip)
	df := clip(dCells.Mul(before).Mul(sigmoidSlope(f)), d.DiffClip)
	dGates := kiln.Concat(1, dg, di, df, clip(do, d.DiffClip))
	dBefore := dCells.Mul(f).Add(di.Mul(d.peepI)).Add(df.Mul(d.peepF))
	return tensors{kiln.Where(linked, dBefore, 0), kiln.Where(linked, dGates.MatMul(d.recurrent), 0)},
		tensors{dGates, dy}
}
