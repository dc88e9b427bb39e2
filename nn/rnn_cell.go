package nn

import "github.com/kiln/kiln"

// wavePieces is how many pieces a sequence is cut into on its way up a stack. A layer can then work on one piece
// while the layer below works on the next: a step of one layer is too small to keep a GPU busy.
const wavePieces = 5

// stack runs all the layers over x [T, N, in]. The states are indexed by part (H, C), and then by layer and direction.
func (r *Recurrent) stack(x, valid kiln.Tensor, states [][]kiln.Tensor) (kiln.Tensor, [][]kiln.Tensor) {
	length, piece := x.Dim(0), x.Dim(0)
	if r.layers > 1 && r.directions == 1 && length >= 8*wavePieces && !node(x).Builder().Portable {
		piece = (length + wavePieces - 1) / wavePieces
	}
	var outputs []kiln.Tensor
	for start := 0; start == 0 || start < length; start += piece {
		y, inside := x.Slice(0, start, min(start+piece, length)), valid
		if !valid.IsZero() {
			inside = valid.Slice(0, start, min(start+piece, length))
		}
		for layer := range r.layers {
			if layer > 0 {
				y = Dropout(get(r.options, "DropoutRate", 0.0)).Forward(y)
			}
			sides := make([]kiln.Tensor, r.directions)
			for direction := range sides {
				sides[direction] = r.sweep(y, inside, layer, direction, states)
			}
			y = kiln.Concat(2, sides...)
		}
		outputs = append(outputs, y)
	}
	return kiln.Concat(0, outputs...), states
}

// sweep runs one direction of one layer, and replaces its states. The inputs of all positions are multiplied at once,
// before the loop.
func (r *Recurrent) sweep(x, valid kiln.Tensor, layer, direction int, states [][]kiln.Tensor) kiln.Tensor {
	weight := func(kind string) *kiln.Var { return r.Weights[weightName(kind, layer, direction)] }
	turned := func(t kiln.Tensor) kiln.Tensor {
		if direction == 1 {
			return t.Flip(0)
		}
		return t
	}
	xs := []kiln.Tensor{Affine(turned(x), weight("weight_ih"), nil)}
	if !valid.IsZero() {
		xs = append(xs, turned(valid))
	}
	var state []kiln.Tensor
	for _, part := range states {
		state = append(state, part[layer*r.directions+direction])
	}
	state, ys := kiln.Scan(state, xs, func(state, x []kiln.Tensor) (next, y []kiln.Tensor) {
		next = r.cell(x[0], state, weight)
		for i := 0; len(x) > 1 && i < len(next); i++ {
			next[i] = kiln.Where(x[1], next[i], state[i])
		}
		return next, next[:1]
	})
	for i, part := range states {
		part[layer*r.directions+direction] = state[i]
	}
	if !valid.IsZero() {
		return kiln.Where(valid, turned(ys[0]), 0)
	}
	return turned(ys[0])
}

// cell returns the next state, given the input's share of the gates.
func (r *Recurrent) cell(input kiln.Tensor, state []kiln.Tensor, weight func(kind string) *kiln.Var) []kiln.Tensor {
	h, fed := state[0], Affine(state[0], weight("weight_hh"), nil)
	biased := weight("bias_ih") != nil
	if r.gates == 3 {
		if biased {
			input, fed = input.Add(weight("bias_ih")), fed.Add(weight("bias_hh"))
		}
		in, back := input.Split(1, 3), fed.Split(1, 3)
		reset, update := in[0].Add(back[0]).Sigmoid(), in[1].Add(back[1]).Sigmoid()
		fresh := in[2].Add(reset.Mul(back[2])).Tanh()
		return []kiln.Tensor{fresh.Add(update.Mul(h.Sub(fresh)))}
	}
	sum := input.Add(fed)
	if biased {
		sum = sum.Add(h.Graph().Read(weight("bias_ih")).Add(weight("bias_hh")))
	}
	if r.gates == 1 {
		return []kiln.Tensor{get(r.options, "Nonlinearity", Tanh).Forward(sum)}
	}
	gate := sum.Split(1, 4) // input, forget, cell and output
	c := gate[1].Sigmoid().Mul(state[1]).Add(gate[0].Sigmoid().Mul(gate[2].Tanh()))
	h = gate[3].Sigmoid().Mul(c.Tanh())
	if weight("weight_hr") != nil {
		h = Affine(h, weight("weight_hr"), nil)
	}
	return []kiln.Tensor{h, c}
}
