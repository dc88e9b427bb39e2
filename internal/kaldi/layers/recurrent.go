package layers

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

type tensors = []kiln.Tensor

// recurrent is a plain tanh network. As in Kaldi, it starts every piece of a truncated utterance from zero.
func recurrent(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	g, streams := x.Graph(), r.streams()
	w := g.Read(l.variable("w_recurrent"))
	input := nn.Affine(x, l.variable("w_forward"), l.variable("bias")).Reshape(-1, streams, l.Out)
	follows, precedes := r.inner(x)
	zero := g.Full(kiln.Float32, 0, streams, l.Out)

	_, forward := scan(tensors{zero}, tensors{input, follows}, false, func(state, in tensors) (next, out tensors) {
		before := kiln.Where(in[1], state[0], 0)
		y := in[0].Add(before.MatMul(w.T())).Tanh()
		return tensors{y}, tensors{y, before}
	})
	y, before := forward[0], forward[1]

	// Kaldi clips the error of each frame that a later row, be it padding, adds to.
	if steps := input.Dim(0); r.Carry != nil {
		precedes = g.Arange(kiln.Int32, steps).Less(steps-1).Reshape(steps, 1, 1)
	}
	return y.WithGrad(func(dy kiln.Tensor) tensors {
		_, back := scan(tensors{zero}, tensors{dy, y, follows, precedes}, true,
			func(state, in tensors) (next, out tensors) {
				d := in[0].Add(state[0])
				d = kiln.Where(in[3], clip(d, l.DiffClip), d).Mul(tanhSlope(in[1]))
				return tensors{kiln.Where(in[2], d.MatMul(w), 0)}, tensors{d}
			})
		return tensors{back[0], outer(back[0], before)}
	}, input, w).Reshape(-1, l.Out)
}

// scan runs body along the first axis of the inputs, from either end, and stacks what it gives out.
func scan(
	state, inputs tensors, backwards bool, body func(state, in tensors) (next, out tensors),
) (final, outputs tensors) {
	if !backwards {
		return kiln.Scan(state, inputs, body)
	}
	final, outputs = kiln.Scan(state, flipped(inputs), body)
	return final, flipped(outputs)
}

func flipped(sequences tensors) tensors {
	all := make(tensors, len(sequences))
	for i, x := range sequences {
		all[i] = x.Flip(0)
	}
	return all
}

// outer returns the gradient of a weight from the errors and the inputs of all frames, as one product.
func outer(errors, inputs kiln.Tensor) kiln.Tensor {
	return errors.Flatten(0, 1).T().MatMul(inputs.Flatten(0, 1))
}

func tanhSlope(y kiln.Tensor) kiln.Tensor    { return y.Square().Neg().Add(1) }
func sigmoidSlope(y kiln.Tensor) kiln.Tensor { return y.Mul(y.Neg().Add(1)) }
