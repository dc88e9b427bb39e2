package layers

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// tiny is what Kaldi keeps a probability above, so that it has a logarithm.
const tiny = 1e-20

func parametricRelu(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	return x.Mul(kiln.Where(x.GreaterEqual(0), l.variable("alpha"), l.variable("beta")))
}

// softmax hands its error back unchanged under Nnet1: the cross-entropy's is already that of the input.
func softmax(_ Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	if !r.Nnet1 {
		return x.Softmax(1)
	}
	return withError(x.Softmax(1), x, func(dy kiln.Tensor) kiln.Tensor { return dy })
}

// blockSoftmax silences, under Nnet1, a block whose error adds up to 1, as that of one with no target would.
func blockSoftmax(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	var blocks []kiln.Tensor
	start := 0
	for _, width := range l.BlockDims {
		block := x.Slice(1, start, start+int(width))
		y := block.Softmax(1)
		if r.Nnet1 {
			y = withError(y, block, func(dy kiln.Tensor) kiln.Tensor {
				return dy.Mul(dy.Sum(1).Neg().Add(1).Unsqueeze(1))
			})
		}
		blocks, start = append(blocks, y), start+int(width)
	}
	return kiln.Concat(1, blocks...)
}

func dropout(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	g := x.Graph()
	if !g.Training() || l.DropoutRate == 0 {
		return x
	}
	return kiln.Where(g.Uniform(x.Shape()...).GreaterEqual(l.DropoutRate), x.Mul(1/(1-l.DropoutRate)), 0)
}

// lengthNorm leaves a row of zeros, such as padding, as it is.
func lengthNorm(_ Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	squares := x.Square().Sum(1).Unsqueeze(1)
	scale := kiln.Where(squares.Equal(0), 1, squares).Rsqrt()
	if r.Nnet1 {
		scale = scale.Detach()
	}
	return x.Mul(scale)
}

// klHmm gives the negated divergence of each frame's posteriors from each state's distribution.
func klHmm(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	logs := make([]float32, 0, len(l.Stats))
	for state := range slices.Chunk(l.Stats, l.In) {
		total := 0.0
		for _, count := range state {
			total += count
		}
		for _, count := range state {
			logs = append(logs, float32(math.Log(max(count/max(total, tiny), tiny))))
		}
	}
	own := x.Mul(x.Maximum(tiny).Log()).Sum(1).Unsqueeze(1)
	return x.MatMul(x.Graph().Const(kiln.NewArray(logs, l.Out, l.In)).T()).Sub(own)
}

func copyColumns(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	return x.Take(1, x.Graph().Const(kiln.NewArray(l.Columns)))
}
