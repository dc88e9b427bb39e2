package cudnn

import (
	"errors"
	"fmt"
	"slices"
)

// Pass says which of a convolution's three tensors is computed from the other two.
type Pass int

// The passes.
const (
	Forward         Pass = iota // Y from X and W
	BackwardData                // the input's gradient, into X, from W and the output's gradient in Y
	BackwardWeights             // the weights' gradient, into W, from X and the output's gradient in Y
)

func (p Pass) String() string {
	if p < Forward || p > BackwardWeights {
		return fmt.Sprintf("pass %d", int(p))
	}
	return [...]string{"forward", "backward data", "backward weights"}[p]
}

// Conv describes one pass of a convolution whose kernel is not flipped. The result is overwritten.
// It is comparable, so it can be a map's key. Its tensors are dense and row-major, with channels last:
//
//	X  [Batch, In..., InChannels]
//	W  [OutChannels, Kernel..., InChannels/Groups]
//	Y  [Batch, Out()..., OutChannels]
type Conv struct {
	Pass Pass
	Type Type // of every tensor; sums are float32, or float64 for F64

	Batch, InChannels, OutChannels int
	Groups                         int // 0 means 1

	Rank                int    // spatial axes, 2 or 3: the first Rank entries of each array count
	In, Kernel          [3]int // outermost axis first
	Stride, Dilation    [3]int // 0 means 1
	PadBefore, PadAfter [3]int // they may differ only by what no window reads

	TF32          bool  // F32 may trade accuracy for speed: inputs rounded to 10 bits of mantissa, Winograd, FFT
	Deterministic bool  // only engines that give the same bits at each run
	MaxWorkspace  int64 // bytes that a plan may ask for; 0 means any number
}

func (c Conv) String() string {
	c = c.withDefaults()
	r := min(max(c.Rank, 0), 3)
	return fmt.Sprintf("%v convolution of %v, batch %d, %d to %d channels in %d groups, "+
		"input %v, kernel %v, stride %v, dilation %v, padding %v and %v",
		c.Pass, c.Type, c.Batch, c.InChannels, c.OutChannels, c.Groups,
		c.In[:r], c.Kernel[:r], c.Stride[:r], c.Dilation[:r], c.PadBefore[:r], c.PadAfter[:r])
}

// withDefaults fills in the fields whose zero value stands for another.
func (c Conv) withDefaults() Conv {
	for _, n := range []*int{
		&c.Groups, &c.Stride[0], &c.Stride[1], &c.Stride[2], &c.Dilation[0], &c.Dilation[1], &c.Dilation[2],
	} {
		if *n == 0 {
			*n = 1
		}
	}
	return c
}

// Out returns the output's spatial sizes. One is 0 if the kernel does not fit, or it is past Rank.
func (c Conv) Out() (out [3]int) {
	c = c.withDefaults()
	for i := range min(c.Rank, 3) {
		if room := c.PadBefore[i] + c.In[i] + c.PadAfter[i] - c.Dilation[i]*(c.Kernel[i]-1) - 1; room >= 0 {
			out[i] = room/c.Stride[i] + 1
		}
	}
	return out
}

func (c Conv) validate() error {
	if c.Rank != 2 && c.Rank != 3 {
		return fmt.Errorf("the rank is %d, not 2 or 3", c.Rank)
	}
	r, out, even := c.Rank, c.Out(), c.evenPadding()
	switch {
	case c.Pass < Forward || c.Pass > BackwardWeights:
		return errors.New("there is no such pass")
	case c.Type != F32 && c.Type != F64 && !c.Type.isHalf():
		return errors.New("there is no such type")
	case slices.Min(slices.Concat([]int{c.Batch, c.InChannels, c.OutChannels, c.Groups}, c.In[:r], c.Kernel[:r],
		c.Stride[:r], c.Dilation[:r])) < 1:
		return errors.New("sizes must be positive")
	case slices.Min(slices.Concat(c.PadBefore[:r], c.PadAfter[:r])) < 0:
		return errors.New("padding must not be negative")
	case !slices.Equal(c.PadBefore[:r], even.PadAfter[:r]):
		// On 9.14, some engines that accept it give wrong weight gradients.
		return errors.New("padding must be the same at both ends")
	case c.InChannels%c.Groups != 0 || c.OutChannels%c.Groups != 0:
		return errors.New("the groups must divide the channels")
	case slices.Min(out[:r]) < 1:
		return errors.New("the kernel is larger than the padded input")
	}
	return nil
}

// evenPadding makes the padding equal on each axis where that leaves the same windows.
func (c Conv) evenPadding() Conv {
	even := c
	even.PadAfter = c.PadBefore
	for i, n := range c.Out() {
		if even.Out()[i] == n {
			c.PadAfter[i] = c.PadBefore[i]
		}
	}
	return c
}

func (c Conv) policy() policy {
	p := policy{maxWorkspace: c.MaxWorkspace, precompiled: c.Groups <= 1, excludedNotes: []constant{noteDownConvert}}
	if c.Type == F32 && !c.TF32 {
		p.excludedNotes = append(p.excludedNotes, noteTensorCore, noteFFT, noteWinograd6, noteWinograd13)
	}
	if c.Deterministic {
		p.excludedNotes = append(p.excludedNotes, noteNondeterministic)
	}
	return p
}

// convNodes has the kind and the attributes of each pass's node.
var convNodes = [...]struct {
	kind          constant
	alpha, beta   attribute[float32]
	desc, x, w, y attribute[descriptor]
}{
	Forward:         {kindForwardNode, forwardAlpha, forwardBeta, forwardDesc, forwardX, forwardW, forwardY},
	BackwardData:    {kindDataNode, dataAlpha, dataBeta, dataDesc, dataDX, dataW, dataDY},
	BackwardWeights: {kindWeightsNode, weightsAlpha, weightsBeta, weightsDesc, weightsX, weightsDW, weightsDY},
}

func (c Conv) describe(g *graph, _ int) error {
	c = c.withDefaults()
	if err := c.validate(); err != nil {
		return err
	}
	c = c.evenPadding()
	compute, node, r, out := F32, convNodes[c.Pass], c.Rank, c.Out()
	if c.Type == F64 {
		compute = F64
	}
	x := g.operand("X", c.Type, channelsLast(c.Batch, c.InChannels, c.In[:r]))
	w := g.operand("W", c.Type, channelsLast(c.OutChannels, c.InChannels/c.Groups, c.Kernel[:r]))
	y := g.operand("Y", c.Type, channelsLast(c.Batch, c.OutChannels, out[:r]))
	factor := func(a attribute[float32], value float32) setting {
		if compute == F64 {
			return attribute[float64]{a.constant, typeDouble}.is(float64(value))
		}
		return a.is(value)
	}
	order := [...][]*tensor{Forward: {y, x, w}, BackwardData: {x, y, w}, BackwardWeights: {w, y, x}}[c.Pass]
	g.node(order[0], order[1:], func() descriptor {
		desc := g.build(kindConv, convCompute.is(compute), convMode.is(crossCorrelation.value), convRank.is(int64(r)),
			convPadBefore.is(widen(c.PadBefore[:r])...), convPadAfter.is(widen(c.PadAfter[:r])...),
			convDilations.is(widen(c.Dilation[:r])...), convStrides.is(widen(c.Stride[:r])...))
		return g.build(node.kind, node.x.is(x.desc), node.w.is(w.desc), node.y.is(y.desc), node.desc.is(desc),
			factor(node.alpha, 1), factor(node.beta, 0))
	})
	return g.err
}
