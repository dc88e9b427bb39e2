package nn

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// LocalResponseNorm returns a layer that divides each element of [N, C, ...] by (k + alpha*m) to the power beta,
// where m is the mean square over size neighbouring channels. PyTorch's defaults are 1e-4, 0.75 and 1.
func LocalResponseNorm(size int, alpha, beta, k float64) Layer {
	return Func(func(x kiln.Tensor) kiln.Tensor {
		n := node(x).Float()
		if sum := alpha + beta + k; size < 1 || math.IsNaN(sum) || math.IsInf(sum, 0) {
			x.Graph().Fail("the size %d must be at least 1, and alpha %v, beta %v and k %v finite",
				size, alpha, beta, k)
		}
		if n.Rank() < 2 || n.Dim(1) == 0 {
			x.Graph().Fail("the input is %v, not [N, C, ...] with some channels", n.Type)
		}
		sums := n.Wide().Square().Pad(1, size/2, (size-1)/2, 0).Window(1, size, 1, 1).Sum(n.Rank()).Squeeze(n.Rank())
		scale := sums.Scale(alpha/float64(size)).Shift(k).Binary(ir.OpPow, sums.Scalar(-beta))
		return tensor(n.Wide().Mul(scale).Cast(n.DType))
	})
}
