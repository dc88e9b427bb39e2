package nn

import "github.com/kiln/kiln"

// Adapter adds a product of low rank to a linear layer, as LoRA does: Base(x) + scale * B(A(x)). The base keeps its
// variables' names, and the pair has PEFT's, "lora_A.weight" and "lora_B.weight". Give an optimizer those two alone.
type Adapter struct {
	Base Layer   `kiln:",inline"`
	A    *Linear `kiln:"lora_A"` // [rank, in]
	B    *Linear `kiln:"lora_B"` // [out, rank]

	options options
}

// NewAdapter returns an adapter in Float32 whose B is zero, so that it starts as the base does. Its options are
// [Scale], which is LoRA's alpha over the rank and by default 1, and [DropoutRate], for the input of A.
func NewAdapter(base *Linear, rank int, opts ...Option) *Adapter {
	a := &Adapter{options: parse(opts, "Scale", "DropoutRate")}
	a.options.require(rank > 0, "the rank is %d, and must be at least 1", rank)
	a.options.require(base != nil && base.Weight != nil && len(base.Weight.Shape()) == 2, "the base has no matrix")
	if a.options.err != nil {
		return a
	}
	shape := base.Weight.Shape()
	a.Base, a.A = base, NewLinear(shape[1], rank, NoBias())
	a.B = &Linear{Weight: kiln.NewParam(kiln.Float32, kiln.Init{}, shape[0], rank)}
	return a
}

// Forward maps [..., in] to [..., out], in the type that the base gives.
func (a *Adapter) Forward(x kiln.Tensor) kiln.Tensor {
	a.options.check(x)
	y := a.Base.Forward(x)
	low := a.A.Forward(Dropout(get(a.options, "DropoutRate", 0.0)).Forward(x))
	return y.Add(a.B.Forward(low.Mul(get(a.options, "Scale", 1.0)))).Cast(y.DType())
}

// Delta returns the matrix [out, in] that merges the adapter into the base, when it is added to the base's weight.
func (a *Adapter) Delta(g *kiln.Graph) kiln.Tensor {
	if a.options.err != nil {
		g.Fail("%v", a.options.err)
	}
	return g.Read(a.B.Weight).MatMul(a.A.Weight).Mul(get(a.options, "Scale", 1.0))
}
