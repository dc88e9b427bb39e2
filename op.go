package kiln

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// Op is an op of your own, around your own GPU kernel or Go code. Name its fields when you make one.
//
// A GPU engine uses Launch, and any other uses Compute. Where that is nil, Compose is used.
type Op struct {
	// Name appears in errors and profiles.
	Name string
	// Launch queues the op's kernels on s, and nothing else: it is called when a step is first run and when it is
	// captured in a CUDA graph, not on each replay. It must write every element of every result.
	Launch func(s *cuda.Stream, in, out []DeviceTensor) error
	// Compute fills the results, which start as zeros, through the slices that [Data] returns for their own types.
	// It must not change the inputs, keep any of the arrays, or call the engine. Its error ends the run, which
	// has then changed no variable.
	Compute func(in, out []*Array) error
	// Compose builds the results from other ops. It is also the gradient, if there is no Grad.
	Compose func(in ...Tensor) []Tensor
	// Grad returns the gradient of each input, or the zero Tensor for none, given that of each result.
	Grad func(in, out, dOut []Tensor) []Tensor
}

// DeviceTensor is an operand of [Op.Launch]: dense, row-major and aligned to its element type.
type DeviceTensor struct {
	Addr  uintptr // which [cuda.Stream.Launch] takes for a pointer
	DType DType
	Shape []int
}

// Size returns the number of elements.
func (t DeviceTensor) Size() int { return ir.Shape(t.Shape).Size() }

// Apply adds the op to a trace. Each result has the type and shape of the tensor at the same place in like, whose
// values are not computed on its account.
func (op *Op) Apply(like []Tensor, in ...Tensor) []Tensor {
	if len(like) == 0 {
		panic(&ir.Error{Site: caller(), Text: op.Name + " has no results"})
	}
	g := like[0].Graph()
	call := &opCall{op: *op, in: ir.Types(nodesOf(in)), out: ir.Types(nodesOf(like))}
	_, onGPU := g.engine.device.(gpuDevice)
	var native ir.Composite
	switch {
	case onGPU && op.Launch != nil:
		native = &kernelCall{call}
	case !onGPU && op.Compute != nil:
		native = &hostCall{call}
	case op.Compose == nil:
		const format = "%s cannot run on %s: it needs Launch for a GPU, Compute for any other device, or Compose"
		g.Fail(format, op.Name, g.engine.Device())
	}
	if native != nil && (op.Grad != nil || op.Compose == nil) {
		return tensorsOf(g.b.Apply(native, call.out, nodesOf(in)...))
	}
	checks := len(g.checks)
	out := tensorsOf(call.Expand(nodesOf(in)))
	switch {
	case native != nil: // Compose gives only the gradient, also of what it closes over
		g.checks = g.checks[:checks]
		for i, y := range g.b.Apply(native, call.out, nodesOf(in)...) {
			out[i] = Tensor{y}.WithGrad(func(dy Tensor) []Tensor { return []Tensor{dy} }, out[i])
		}
	case op.Grad != nil:
		for i, y := range out {
			out[i] = y.Detach()
		}
		return tensorsOf(g.b.Apply(&composedCall{call}, call.out, nodesOf(slices.Concat(in, out))...))
	}
	return out
}

// opCall is one use of an Op.
type opCall struct {
	op      Op
	in, out []ir.Type
}

func (c *opCall) Name() string { return c.op.Name }

func (c *opCall) HasUserGradient() bool { return c.op.Grad != nil }

func (c *opCall) Expand(in []*ir.Node) []*ir.Node {
	out := nodesOf(c.op.Compose(tensorsOf(in)...))
	for i := range max(len(out), len(c.out)) {
		if i >= min(len(out), len(c.out)) || !out[i].Same(c.out[i]) {
			text := fmt.Sprintf("%s: Compose returned %v, and the results are %v", c.op.Name, ir.Types(out), c.out)
			panic(&ir.Error{Site: caller(), Text: text})
		}
	}
	return out
}

func (c *opCall) Grad(in, y, dy []*ir.Node) []*ir.Node {
	b := y[0].Builder()
	if c.op.Grad == nil {
		b.Fail("%s has no gradient: give it Grad or Compose", c.op.Name)
	}
	dOut := tensorsOf(dy)
	for i := range dOut {
		if dy[i] == nil {
			dOut[i].n = y[i].Like(0)
		}
	}
	return userGrads(b, len(c.in), c.op.Grad(tensorsOf(in[:len(c.in)]), tensorsOf(y), dOut))
}

// composedCall gives an op's own gradient to its composed results, which follow its inputs.
type composedCall struct{ *opCall }

func (c *composedCall) Expand(in []*ir.Node) []*ir.Node { return in[len(c.in):] }

type kernelCall struct{ *opCall }

func (*kernelCall) Native() {}

func (c *kernelCall) Launch(s *cuda.Stream, in, out []uintptr) (err error) {
	defer engine.Recover(&err)
	tensors := func(addresses []uintptr, types []ir.Type) []DeviceTensor {
		all := make([]DeviceTensor, len(types))
		for i, t := range types {
			all[i] = DeviceTensor{addresses[i], DType(t.DType), append([]int{}, t.Shape...)}
		}
		return all
	}
	if err := c.op.Launch(s, tensors(in, c.in), tensors(out, c.out)); err != nil {
		return fmt.Errorf("%s: %w", c.op.Name, err)
	}
	return nil
}

type hostCall struct{ *opCall }

func (*hostCall) Native() {}

func (c *hostCall) Call(in, out [][]byte) error {
	arrays := func(blocks [][]byte, types []ir.Type) []*Array {
		all := make([]*Array, len(types))
		for i, t := range types {
			all[i] = &Array{typ: t, host: blocks[i]}
		}
		return all
	}
	if err := c.op.Compute(arrays(in, c.in), arrays(out, c.out)); err != nil {
		return fmt.Errorf("%s: %w", c.op.Name, err)
	}
	return nil
}
