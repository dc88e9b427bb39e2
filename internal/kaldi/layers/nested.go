package layers

import "github.com/kiln/kiln"

// basisThreshold is the sum of its posteriors over an utterance that a basis must pass to count at all.
const basisThreshold = 0.1

func simpleSentenceAverage(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	if r.Nnet1 {
		x = scaleGrad(x, l.GradientBoost)
	}
	if l.OnlySumming {
		return r.total(x)
	}
	return r.total(x).Div(r.length(x).Add(l.Shrinkage))
}

// sentenceAverage puts the mean of its network's outputs before each frame.
func sentenceAverage(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	seen := x
	if r.Nnet1 {
		seen = x.Detach()
	}
	return kiln.Concat(1, r.total(l.nested(0).Forward(seen, r)).Div(r.length(x)), x)
}

func parallel(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	parts := make([]kiln.Tensor, len(l.Nested))
	start := 0
	for i, n := range l.Nested {
		parts[i] = l.nested(i).Forward(x.Slice(1, start, start+n.InputDim()), r)
		start += n.InputDim()
	}
	return kiln.Concat(1, parts...)
}

// multiBasis mixes the outputs of its bases by those of its selector, which reads the last columns.
func multiBasis(l Layer, x kiln.Tensor, r Rows) kiln.Tensor {
	split := l.In - l.Nested[0].InputDim()
	shares := l.nested(0).Forward(x.Slice(1, split, l.In), r)
	if r.Nnet1 {
		shares = scaleGrad(shares, l.SelectorLearnRateCoef)
	}
	shares = kiln.Where(r.total(shares).Greater(basisThreshold), shares, 0)
	y := x.Graph().Full(kiln.Float32, 0, x.Dim(0), l.Out)
	for i := range len(l.Nested) - 1 {
		y = y.Add(l.nested(i+1).Forward(x.Slice(1, 0, split), r).Mul(shares.Slice(1, i, i+1)))
	}
	return y
}
