package ops

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

const (
	recurrentInputs = "x w r b? lengths? h?"
	recurrentAttrs  = "hidden_size:i clip:f layout=0|1 direction=forward|reverse|bidirectional " +
		"activations=Sigmoid|Tanh|Relu "
	lstmInputs = recurrentInputs + " c? peepholes?"
	lstmAttrs  = recurrentAttrs + "input_forget=0"
)

var recurrentOps = map[string]op{
	"RNN": {recurrentInputs, recurrentAttrs, 2, recurrence{1, 1, []string{"Tanh"}, (*sweep).plainCell}.trace},
	"GRU": {recurrentInputs, recurrentAttrs + "linear_before_reset:i", 2,
		recurrence{3, 1, []string{"Sigmoid", "Tanh"}, (*sweep).gruCell}.trace},
	"LSTM": {lstmInputs, lstmAttrs, 3, lstm.trace},

	"com.microsoft.DynamicQuantizeLSTM": {lstmInputs + " w_scale w_zero r_scale r_zero", lstmAttrs, 3,
		func(c *call) []*ir.Node {
			c.in[1], c.in[2] = c.in[1].T(), c.in[2].T()
			return lstm.trace(c)
		}},
}

var lstm = recurrence{4, 2, []string{"Sigmoid", "Tanh", "Tanh"}, (*sweep).lstmCell}

// recurrence is a kind of recurrent layer. Its cell returns the next state, given the input's share of the gates.
type recurrence struct {
	gates, states int
	activations   []string
	cell          func(s *sweep, input *ir.Node, state []*ir.Node) []*ir.Node
}

// sweep is one direction of a layer.
type sweep struct {
	*call
	direction   int
	activations []string
	back, bias  *ir.Node // of the state's share of the gates
}

// part returns this direction's slice of an input, or nil.
func (s *sweep) part(x *ir.Node) *ir.Node {
	if x == nil {
		return nil
	}
	return x.Slice(0, s.direction, 1, 1).Squeeze(0)
}

// times multiplies x by w, which is made from the input of that number. If that is quantized, x is too.
func (s *sweep) times(x, w *ir.Node, input int) *ir.Node {
	if len(s.in) <= 8 {
		return x.MatMul(w)
	}
	scale, zero := s.part(s.in[6+2*input]), s.part(s.in[7+2*input]).Cast(ir.F32)
	return s.quantizedProduct(s.quantizeByRange(x), quantized{w, scale, zero})
}

func (r recurrence) trace(c *call) []*ir.Node {
	x, directions, hidden := c.in[0], 1, c.in[2].Dim(2)
	if c.text("direction", "") == "bidirectional" {
		directions = 2
	}
	names := slices.Repeat(r.activations, directions)
	if a := c.node.Attr("activations"); a != nil {
		names = a.Strings
	}
	c.require(x.Rank() == 3 && x.Size() > 0 &&
		c.in[2].Shape.Equal(ir.Shape{directions, r.gates * hidden, c.int("hidden_size", hidden)}) &&
		len(names) >= directions*len(r.activations), "its attributes and inputs %s do not fit each other", c.types())
	results := make([][]*ir.Node, 1+r.states)
	for d := range directions {
		for i, y := range r.run(&sweep{call: c, direction: d, activations: names[d*len(r.activations):]}, hidden) {
			results[i] = append(results[i], y.Unsqueeze(-3))
		}
	}
	var out []*ir.Node
	for _, parts := range results {
		y := ir.Concat(-3, parts...)
		if c.flag("layout") && y.Rank() == 4 {
			y = y.Permute(2, 0, 1, 3)
		} else if c.flag("layout") {
			y = y.Swap(0, 1)
		}
		out = append(out, y)
	}
	return out
}

// run returns the outputs [T, N, H], and then each last state. The inputs of all positions are multiplied at once.
func (r recurrence) run(s *sweep, hidden int) []*ir.Node {
	timeFirst := func(x *ir.Node) *ir.Node {
		if x != nil && s.flag("layout") {
			return x.Swap(0, 1)
		}
		return x
	}
	turned := func(x *ir.Node) *ir.Node {
		if s.direction == 1 || s.text("direction", "") == "reverse" {
			return x.Flip(0)
		}
		return x
	}
	x := timeFirst(s.in[0])
	input := s.times(turned(x), s.part(s.in[1]).T(), 1)
	s.back, s.bias = s.part(s.in[2]).T(), s.b.Full(x.DType, 0, r.gates*hidden)
	if b := s.part(s.optional(3)); b != nil {
		halves := b.Split(0, 2)
		input, s.bias = input.Add(halves[0]), halves[1]
	}
	xs := []kiln.Tensor{tensor(input)}
	var valid *ir.Node
	if lengths := s.optional(4); lengths != nil {
		valid = s.b.Iota(ir.I32, ir.Shape{x.Shape[0], 1, 1}, 0).Lt(along(s.checked(lengths, x.Shape[0]+1), x, 1))
		xs = append(xs, tensor(turned(valid)))
	}
	var first []kiln.Tensor
	for i := range r.states {
		state := s.part(timeFirst(s.optional(5 + i)))
		if state == nil {
			state = x.Scalar(0)
		}
		first = append(first, tensor(state.Broadcast(ir.Shape{x.Shape[1], hidden})))
	}
	last, ys := kiln.Scan(first, xs, func(state, x []kiln.Tensor) (next, y []kiln.Tensor) {
		for i, n := range r.cell(s, node(x[0]), nodes(state)) {
			if valid != nil {
				n = node(x[1]).Select(n, node(state[i]))
			}
			next = append(next, tensor(n))
		}
		return next, next[:1]
	})
	y := turned(node(ys[0]))
	if valid != nil {
		y = y.Mask(valid)
	}
	return append([]*ir.Node{y}, nodes(last)...)
}

func nodes(tensors []kiln.Tensor) (out []*ir.Node) {
	for _, t := range tensors {
		out = append(out, node(t))
	}
	return out
}

// gate clips a sum, if the node says so, and activates it.
func (s *sweep) gate(which int, x *ir.Node) *ir.Node {
	if s.has("clip") {
		x = clamp(x, -s.float("clip", 0), s.float("clip", 0))
	}
	return s.activate(which, x)
}

func (s *sweep) activate(which int, x *ir.Node) *ir.Node {
	switch s.activations[which] {
	case "Sigmoid":
		return x.Unary(ir.OpSigmoid)
	case "Tanh":
		return x.Unary(ir.OpTanh)
	}
	return relu(x)
}

func (s *sweep) plainCell(input *ir.Node, state []*ir.Node) []*ir.Node {
	return []*ir.Node{s.gate(0, input.Add(state[0].MatMul(s.back)).Add(s.bias))}
}

func (s *sweep) gruCell(input *ir.Node, state []*ir.Node) []*ir.Node {
	h := state[0]
	in, back := input.Split(1, 3), h.MatMul(s.back).Add(s.bias).Split(1, 3)
	update, reset := s.gate(0, in[0].Add(back[0])), s.gate(0, in[1].Add(back[1]))
	carried := reset.Mul(back[2])
	if !s.flag("linear_before_reset") {
		carried = reset.Mul(h).MatMul(s.back.Split(1, 3)[2]).Add(s.bias.Split(0, 3)[2])
	}
	fresh := s.gate(1, in[2].Add(carried))
	return []*ir.Node{fresh.Add(update.Mul(h.Sub(fresh)))}
}

func (s *sweep) lstmCell(input *ir.Node, state []*ir.Node) []*ir.Node {
	const in, out, forget, fresh = 0, 1, 2, 3
	sums := input.Add(s.times(state[0], s.back, 2)).Add(s.bias).Split(1, 4)
	gate := func(which int, cell *ir.Node) *ir.Node {
		if peepholes := s.part(s.optional(7)); peepholes != nil {
			return s.gate(0, sums[which].Add(cell.Mul(peepholes.Split(0, 3)[which])))
		}
		return s.gate(0, sums[which])
	}
	cell := gate(forget, state[1]).Mul(state[1]).Add(gate(in, state[1]).Mul(s.gate(1, sums[fresh])))
	return []*ir.Node{gate(out, cell).Mul(s.activate(2, cell)), cell}
}
