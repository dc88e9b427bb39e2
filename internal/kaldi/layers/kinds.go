package layers

import (
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/nn"
)

// kind is all that is known here about a type of component.
type kind struct {
	forward func(l Layer, x kiln.Tensor, r Rows) kiln.Tensor
	// rule says how a parameter is trained. Without one, none is.
	rule func(c *nnet.Component, param string) rule
	// whole says that an output depends on every frame of its utterance.
	whole bool
}

// kinds is filled by init because nested networks make the table refer to itself.
var kinds map[nnet.Type]kind

func init() {
	kinds = map[nnet.Type]kind{
		nnet.AffineTransform: {forward: affine, rule: affineRule},
		nnet.LinearTransform: {forward: linear, rule: linearRule},
		nnet.AddShift:        {forward: addShift, rule: plainRule},
		nnet.Rescale:         {forward: rescale, rule: plainRule},
		nnet.ParametricRelu:  {forward: parametricRelu, rule: reluRule},
		nnet.Rbm:             {forward: rbm},

		nnet.Sigmoid:       {forward: func(_ Layer, x kiln.Tensor, _ Rows) kiln.Tensor { return x.Sigmoid() }},
		nnet.Tanh:          {forward: func(_ Layer, x kiln.Tensor, _ Rows) kiln.Tensor { return x.Tanh() }},
		nnet.HiddenSoftmax: {forward: func(_ Layer, x kiln.Tensor, _ Rows) kiln.Tensor { return x.Softmax(1) }},
		nnet.Softmax:       {forward: softmax},
		nnet.BlockSoftmax:  {forward: blockSoftmax},
		nnet.Dropout:       {forward: dropout},
		nnet.LengthNorm:    {forward: lengthNorm},
		nnet.KlHmm:         {forward: klHmm},
		nnet.Copy:          {forward: copyColumns},
		nnet.Splice: {
			forward: func(l Layer, x kiln.Tensor, r Rows) kiln.Tensor { return r.splice(x, l.Offsets, kiln.Tensor{}) },
		},

		nnet.Convolutional:  {forward: convolve, rule: convolutionRule},
		nnet.AveragePooling: {forward: averagePool},
		nnet.MaxPooling:     {forward: maxPool},
		nnet.FramePooling:   {forward: framePool, rule: framePoolRule},

		nnet.LstmProjected:  {forward: lstm, rule: lstmRule, whole: true},
		nnet.BlstmProjected: {forward: blstm, rule: lstmRule, whole: true},
		nnet.Recurrent:      {forward: recurrent, rule: recurrentRule, whole: true},

		nnet.SimpleSentenceAveraging: {forward: simpleSentenceAverage, whole: true},
		nnet.SentenceAveraging:       {forward: sentenceAverage, whole: true},
		nnet.Parallel:                {forward: parallel},
		nnet.MultiBasis:              {forward: multiBasis, whole: true},
	}
}

// rule is how one parameter is trained.
type rule struct {
	coef      float32 // on the learning rate
	penalty   float32 // on the learning rate, for L1 and L2
	momentum  bool
	clip      float32 // of each element of the direction, if positive
	maxNorm   float32 // of each row, if positive
	normalize bool    // to a distribution
}

func (l Layer) rule(param string) rule {
	if of := kinds[l.Type].rule; of != nil {
		return of(l.Component, param)
	}
	return rule{}
}

func plainRule(c *nnet.Component, _ string) rule { return rule{coef: c.LearnRateCoef} }

func affineRule(c *nnet.Component, param string) rule {
	if param == "bias" {
		return rule{coef: c.BiasLearnRateCoef, momentum: true}
	}
	return rule{coef: c.LearnRateCoef, penalty: c.LearnRateCoef, momentum: true, maxNorm: c.MaxNorm}
}

func linearRule(c *nnet.Component, _ string) rule {
	return rule{coef: c.LearnRateCoef, penalty: 1, momentum: true}
}

func reluRule(c *nnet.Component, param string) rule {
	if param == "alpha" {
		return rule{coef: max(c.AlphaLearnRateCoef, 0), momentum: true}
	}
	return rule{coef: max(c.BetaLearnRateCoef, 0), momentum: true}
}

func convolutionRule(c *nnet.Component, param string) rule {
	if param == "bias" {
		return rule{coef: c.BiasLearnRateCoef}
	}
	return rule{coef: c.LearnRateCoef, maxNorm: c.MaxNorm}
}

func framePoolRule(c *nnet.Component, _ string) rule {
	return rule{coef: c.LearnRateCoef, normalize: c.Normalize}
}

func recurrentRule(c *nnet.Component, param string) rule {
	if strings.Contains(param, "w_") {
		return rule{coef: c.LearnRateCoef, momentum: true}
	}
	return rule{coef: c.BiasLearnRateCoef, momentum: true}
}

func lstmRule(c *nnet.Component, param string) rule {
	r := recurrentRule(c, param)
	r.clip = c.GradClip
	return r
}

func affine(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	return nn.Affine(x, l.variable("linearity"), l.variable("bias"))
}

func linear(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	return x.MatMul(x.Graph().Read(l.variable("linearity")).T())
}

func addShift(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor { return x.Add(l.variable("shift_data")) }

func rescale(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor { return x.Mul(l.variable("scale_data")) }

func rbm(l Layer, x kiln.Tensor, _ Rows) kiln.Tensor {
	y := nn.Affine(x, l.variable("vis_hid"), l.variable("hid_bias"))
	if l.HiddenType == nnet.Bernoulli {
		return y.Sigmoid()
	}
	return y
}
