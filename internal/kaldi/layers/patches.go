package layers

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// convolve slides filters along the bands of all the spliced frames at once. Each patch's filters lie together.
func convolve(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	rows, spliced := x.Dim(0), l.In/l.PatchStride
	patches := x.Reshape(rows, spliced, l.PatchStride).Window(2, l.PatchDim, l.PatchStep).Permute(0, 2, 1, 3)
	return nn.Affine(patches.Reshape(-1, spliced*l.PatchDim), l.variable("filters"), l.variable("bias")).
		Reshape(rows, l.Out)
}

// pools returns [rows, pools, PoolStride, PoolSize]. Under Nnet1 a patch gets the mean of its pools' errors, not the
// sum.
func pools(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	x = x.Reshape(x.Dim(0), -1, l.PoolStride)
	if r.Nnet1 && l.PoolStep < l.PoolSize {
		uses := make([]float32, x.Dim(1))
		for first := 0; first+l.PoolSize <= len(uses); first += l.PoolStep {
			for i := range l.PoolSize {
				uses[first+i]++
			}
		}
		x = scaleGrad(x, x.Graph().Const(kiln.NewArray(uses, len(uses), 1)).Reciprocal())
	}
	return x.Window(1, l.PoolSize, l.PoolStep)
}

func averagePool(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	return pools(l, x, r).Mean(3).Reshape(-1, l.Out)
}

func maxPool(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	windows := pools(l, x, r)
	top := windows.Max(3)
	y := top
	if r.Nnet1 { // each of a tie gets the whole error
		y = withError(top, windows, func(dy kiln.Tensor) kiln.Tensor {
			return kiln.Where(windows.Equal(top.Unsqueeze(3)), dy.Unsqueeze(3), 0)
		})
	}
	return y.Reshape(-1, l.Out)
}

// framePool takes weighted sums of the frames that have been spliced into a row.
func framePool(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	frames := x.Reshape(x.Dim(0), -1, l.FeatureDim)
	sums := make([]kiln.Tensor, len(l.Offsets))
	for i, first := range l.Offsets {
		weights := x.Graph().Read(l.variable(l.Params[i].Name))
		sums[i] = frames.Slice(1, int(first), int(first)+weights.Size()).Mul(weights.Unsqueeze(1)).Sum(1)
	}
	return kiln.Concat(1, sums...)
}
