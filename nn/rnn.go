package nn

import (
	"fmt"
	"math"

	"github.com/kiln/kiln"
)

// Layers stacks this many recurrent layers. The default is 1.
func Layers(n int) Option { return option("Layers", n) }

// Bidirectional adds to each recurrent layer one that runs backwards. Their outputs are joined, forwards first.
func Bidirectional() Option { return option("Bidirectional", true) }

// BatchFirst makes sequences [N, T, features], rather than [T, N, features]. States keep their shape.
func BatchFirst() Option { return option("BatchFirst", true) }

// Projection maps an LSTM's output, which is also what it feeds back, down to this width.
func Projection(width int) Option { return option("Projection", width) }

// Nonlinearity sets a plain RNN's activation. The default is [Tanh].
func Nonlinearity(a Activation) Option { return option("Nonlinearity", a) }

// Recurrent is a stack of RNN, LSTM or GRU layers.
type Recurrent struct {
	// Weights holds PyTorch's weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0 and weight_hr_l0, for each layer,
	// and again with the ending _reverse.
	Weights map[string]*kiln.Var `kiln:",inline"`

	gates              int // 1 for an RNN, 3 for a GRU and 4 for an LSTM
	in, hidden, out    int // out is each direction's
	layers, directions int
	options            options
}

// RecurrentState is what a [Recurrent] carries from one position to the next. H is [layers*directions, N, width],
// where the width is the projection's if there is one. An LSTM also has C, [layers*directions, N, hidden].
// A zero Tensor stands for zeros.
type RecurrentState struct{ H, C kiln.Tensor }

// NewRNN returns plain recurrent layers. Like the other two kinds it has the options [Layers], [Bidirectional],
// [BatchFirst], [DropoutRate] and [NoBias]. Its own is [Nonlinearity].
func NewRNN(in, hidden int, opts ...Option) *Recurrent {
	return newRecurrent(1, in, hidden, opts, "Nonlinearity")
}

// NewGRU returns layers of gated recurrent units.
func NewGRU(in, hidden int, opts ...Option) *Recurrent { return newRecurrent(3, in, hidden, opts) }

// NewLSTM returns layers of long short-term memory. Its own option is [Projection].
func NewLSTM(in, hidden int, opts ...Option) *Recurrent {
	return newRecurrent(4, in, hidden, opts, "Projection")
}

func newRecurrent(gates, in, hidden int, opts []Option, own ...string) *Recurrent {
	o := parse(opts, append(own, "Layers", "Bidirectional", "BatchFirst", "DropoutRate", "NoBias")...)
	r := &Recurrent{Weights: map[string]*kiln.Var{}, gates: gates, in: in, hidden: hidden, directions: 1}
	r.out, r.layers = get(o, "Projection", hidden), get(o, "Layers", 1)
	o.require(min(hidden, r.out, r.layers) > 0, "it has %d layers of width %d, giving %d, and each must be at least 1",
		r.layers, hidden, r.out)
	o.require(r.layers > 1 || get(o, "DropoutRate", 0.0) == 0,
		"DropoutRate applies between layers, and there is only one")
	r.options = o
	if o.has("Bidirectional") {
		r.directions = 2
	}
	bound := 1 / math.Sqrt(float64(max(hidden, 1)))
	for layer := range r.layers {
		for direction := range r.directions {
			add := func(kind string, shape ...int) {
				r.Weights[weightName(kind, layer, direction)] = kiln.NewParam(kiln.Float32,
					kiln.Uniform(-bound, bound), shape...)
			}
			add("weight_ih", gates*hidden, in)
			add("weight_hh", gates*hidden, r.out)
			if !o.has("NoBias") {
				add("bias_ih", gates*hidden)
				add("bias_hh", gates*hidden)
			}
			if o.has("Projection") {
				add("weight_hr", r.out, hidden)
			}
		}
		in = r.out * r.directions
	}
	return r
}

func weightName(kind string, layer, direction int) string {
	return fmt.Sprintf("%s_l%d%s", kind, layer, [...]string{"", "_reverse"}[direction])
}

// Forward implements [Layer]: it runs whole sequences from a state of zeros.
func (r *Recurrent) Forward(x kiln.Tensor) kiln.Tensor {
	y, _ := r.Run(x, RecurrentState{}, kiln.Tensor{})
	return y
}

// Run returns the last layer's output at every position, and the state at the end.
//
// Lengths, unless it is the zero Tensor, holds an integer for each sequence. Past its length a sequence's output is
// zero and its state stands still, so one program serves all the lengths that are padded to one size.
func (r *Recurrent) Run(x kiln.Tensor, state RecurrentState, lengths kiln.Tensor) (kiln.Tensor, RecurrentState) {
	g := x.Graph()
	r.options.check(x)
	if x.Rank() != 3 || x.Dim(2) != r.in {
		g.Fail("the input is %v, and needs three axes, the last of length %d", node(x).Type, r.in)
	}
	if r.options.has("BatchFirst") {
		x = x.Transpose(0, 1)
	}
	if r.gates != 4 && !state.C.IsZero() {
		g.Fail("only an LSTM has a state C")
	}
	var valid kiln.Tensor // [T, N, 1]
	if !lengths.IsZero() {
		valid = within(lengths, x.Dim(1), x.Dim(0)).Unsqueeze(-1)
		x = kiln.Where(valid, x, 0) // whatever the padding holds must not reach a gradient
	}
	first := [][]kiln.Tensor{r.firstStates(x, state.H, r.out)}
	if r.gates == 4 {
		first = append(first, r.firstStates(x, state.C, r.hidden))
	}
	y, last := r.stack(x, valid, first)
	state.H = kiln.Stack(0, last[0]...)
	if r.gates == 4 {
		state.C = kiln.Stack(0, last[1]...)
	}
	if r.options.has("BatchFirst") {
		y = y.Transpose(0, 1)
	}
	return y, state
}

// firstStates returns a part of the state, for each layer and direction.
func (r *Recurrent) firstStates(x, given kiln.Tensor, width int) []kiln.Tensor {
	states := make([]kiln.Tensor, r.layers*r.directions)
	want := x.Graph().Full(atLeast(x, kiln.Float32).DType(), 0, len(states), x.Dim(1), width)
	if given.IsZero() {
		given = want
	} else if !node(given).Shape.Equal(node(want).Shape) {
		x.Graph().Fail("the state is %v, and should be %v", node(given).Type, node(want).Type)
	}
	for i := range states {
		states[i] = given.At(0, i).Cast(want.DType())
	}
	return states
}
