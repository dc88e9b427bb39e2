package bench

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

const rotaryBase = 10000

// inferenceType returns the type in which a model that is not trained holds its weights.
func inferenceType(precision kiln.Precision) kiln.DType {
	if precision == kiln.BF16 {
		return kiln.BFloat16
	}
	return kiln.Float32
}

// newLinear is [nn.NewLinear] with weights of another type.
func newLinear(d kiln.DType, in, out int, opts ...nn.Option) *nn.Linear {
	l, bound := nn.NewLinear(in, out, opts...), 1/math.Sqrt(float64(in))
	l.Weight = kiln.NewParam(d, kiln.Uniform(-bound, bound), out, in)
	if l.Bias != nil {
		l.Bias = kiln.NewParam(d, kiln.Uniform(-bound, bound), out)
	}
	return l
}

func newTable(d kiln.DType, rows, width int) *nn.Embedding {
	e := nn.NewEmbedding(rows, width)
	e.Weight = kiln.NewParam(d, kiln.Normal(0, 0.02), rows, width)
	return e
}

func newLayerNorm(d kiln.DType, width int) *nn.LayerNorm {
	l := nn.NewLayerNorm(width)
	l.Weight, l.Bias = kiln.NewParam(d, kiln.Constant(1), width), kiln.NewParam(d, kiln.Constant(0), width)
	return l
}

func newRMSNorm(d kiln.DType, width int) *nn.RMSNorm {
	l := nn.NewRMSNorm(width, nn.Epsilon(1e-6))
	l.Weight = kiln.NewParam(d, kiln.Constant(1), width)
	return l
}

// splitHeads views [N, T, heads*D] as [N, heads, T, D].
func splitHeads(x kiln.Tensor, heads int) kiln.Tensor {
	return x.Reshape(x.Dim(0), x.Dim(1), heads, -1).Transpose(1, 2)
}

func joinHeads(x kiln.Tensor) kiln.Tensor { return x.Transpose(1, 2).Flatten(2, 3) }

// paddingMask returns [N, 1, 1, size], true at the positions within each sequence's length.
func paddingMask(lengths kiln.Tensor, size int) kiln.Tensor {
	return lengths.Graph().Arange(kiln.Int64, size).Less(lengths.Reshape(-1, 1, 1, 1))
}
