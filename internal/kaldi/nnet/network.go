package nnet

import "slices"

// Network is a chain of components.
type Network struct {
	Components []*Component
}

// Type is a component's marker without its angle brackets.
type Type string

// The types of component. Beside each are the fields of [Component] that it uses, and its parameters with their shapes.
const (
	// LearnRateCoef, BiasLearnRateCoef, MaxNorm; linearity [Out In], bias [Out].
	AffineTransform Type = "AffineTransform"
	// LearnRateCoef; linearity [Out In].
	LinearTransform Type = "LinearTransform"
	// Patch*, LearnRateCoef, BiasLearnRateCoef, MaxNorm; filters [F, In/PatchStride*PatchDim], bias [F],
	// where F is Out over the number of patches.
	Convolutional Type = "ConvolutionalComponent"
	// CellDim (C), LearnRateCoef, BiasLearnRateCoef, *Clip; w_gifo_x [4C In], w_gifo_r [4C Out], bias [4C],
	// peephole_i_c, peephole_f_c and peephole_o_c [C], w_r_m [Out C].
	LstmProjected Type = "LstmProjected"
	// As LstmProjected, with half of Out for each direction: all the names with "f_" in front, then with "b_".
	BlstmProjected Type = "BlstmProjected"
	// GradClip, DiffClip, LearnRateCoef, BiasLearnRateCoef; w_forward [Out In], w_recurrent [Out Out], bias [Out].
	Recurrent Type = "RecurrentComponent"
	// AlphaLearnRateCoef, BetaLearnRateCoef; alpha [Out], beta [Out].
	ParametricRelu Type = "ParametricRelu"
	// VisibleType, HiddenType; vis_hid [Out In], vis_bias [In], hid_bias [Out].
	Rbm Type = "Rbm"
	// LearnRateCoef; shift_data [In].
	AddShift Type = "AddShift"
	// LearnRateCoef; scale_data [In].
	Rescale Type = "Rescale"
	// FeatureDim, LearnRateCoef, Normalize, Offsets; a vector weight_0, weight_1, ... for each offset.
	FramePooling Type = "FramePoolingComponent"

	Softmax                 Type = "Softmax"
	HiddenSoftmax           Type = "HiddenSoftmax"
	BlockSoftmax            Type = "BlockSoftmax" // BlockDims
	Sigmoid                 Type = "Sigmoid"
	Tanh                    Type = "Tanh"
	Dropout                 Type = "Dropout" // DropoutRate
	LengthNorm              Type = "LengthNormComponent"
	Splice                  Type = "Splice"                           // Offsets
	Copy                    Type = "Copy"                             // Columns
	KlHmm                   Type = "KlHmm"                            // Stats
	AveragePooling          Type = "AveragePoolingComponent"          // Pool*
	MaxPooling              Type = "MaxPoolingComponent"              // Pool*
	SimpleSentenceAveraging Type = "SimpleSentenceAveragingComponent" // GradientBoost, Shrinkage, OnlySumming
	SentenceAveraging       Type = "SentenceAveragingComponent"       // LearnRateFactor; Nested has one network
	Parallel                Type = "ParallelComponent"                // Nested, side by side
	// SelectorLearnRateCoef; Nested has the selector, then the bases.
	MultiBasis Type = "MultiBasisComponent"
)

// The kinds of unit of an [Rbm].
const (
	Bernoulli = "bern"
	Gaussian  = "gauss"
)

// Component is one layer. Its [Type] says which fields it uses; most are named after their tokens in the file.
type Component struct {
	Type    Type
	In, Out int
	// Params are the weights, in the order of the file.
	Params []Param
	Nested []*Network

	LearnRateCoef, BiasLearnRateCoef, MaxNorm  float32
	AlphaLearnRateCoef, BetaLearnRateCoef      float32
	CellClip, DiffClip, CellDiffClip, GradClip float32
	SelectorLearnRateCoef, DropoutRate         float32
	GradientBoost, Shrinkage                   float32
	// LearnRateFactor is not stored in a model, where it is always 100.
	LearnRateFactor float32

	CellDim, FeatureDim              int
	PatchDim, PatchStep, PatchStride int
	PoolSize, PoolStep, PoolStride   int
	Normalize, OnlySumming           bool
	VisibleType, HiddenType          string

	// Offsets are the frames that a Splice joins, relative to the current one, or the first frame of each pool.
	Offsets []int32
	// Columns are the inputs that a Copy takes, counted from 0. Files count them from 1.
	Columns   []int32
	BlockDims []int32
	// Stats is a KlHmm's [Out In] matrix, row by row.
	Stats []float64
}

// Param is a matrix or a vector of weights.
type Param struct {
	Name  string
	Shape []int
	// Data runs row by row.
	Data []float32
}

// Param returns the parameter of that name, or nil.
func (c *Component) Param(name string) *Param {
	if i := slices.IndexFunc(c.Params, func(p Param) bool { return p.Name == name }); i >= 0 {
		return &c.Params[i]
	}
	return nil
}

// Updatable reports whether Kaldi's trainers change the component's parameters or those nested in it.
func (c *Component) Updatable() bool { return c.Type != Rbm && len(c.Params)+len(c.Nested) > 0 }

// InputDim returns the width of the input, or 0 for an empty network.
func (n *Network) InputDim() int {
	if len(n.Components) == 0 {
		return 0
	}
	return n.Components[0].In
}

// OutputDim returns the width of the output, or 0 for an empty network.
func (n *Network) OutputDim() int {
	if len(n.Components) == 0 {
		return 0
	}
	return n.Components[len(n.Components)-1].Out
}

// NumParams returns the number of weights in updatable components.
func (n *Network) NumParams() (total int) {
	for _, c := range n.Components {
		if !c.Updatable() {
			continue
		}
		for _, p := range c.Params {
			total += len(p.Data)
		}
		for _, nested := range c.Nested {
			total += nested.NumParams()
		}
	}
	return total
}
