package cudnn

import (
	"fmt"
	"sync/atomic"
)

const (
	tensorAlign    = 16
	workspaceAlign = 256
)

func roundUp(bytes int64) int64 { return (bytes + workspaceAlign - 1) &^ (workspaceAlign - 1) }

// A graph is an operation as cuDNN's tensors and nodes. The plans made from it share it.
type graph struct {
	scope
	users atomic.Int32

	tensors  int64 // how many; a tensor's id is its number
	nodes    []descriptor
	bindings []binding
	scratch  int64 // bytes of workspace that its own tensors take
}

// A binding says where a tensor that is not virtual is found at each run: in the operands, on the host, or
// else in the workspace.
type binding struct {
	id   int64
	name string

	operand func(*Operands) uintptr
	scalar  *[tensorAlign / 4]float32 // on the heap, which never moves; its size gives it its alignment
	offset  int64

	fill, words int64 // each run first sets this many 32-bit words to fill
}

func (g *graph) release() {
	users := g.users.Add(-1)
	if users == 0 {
		g.close()
	}
}

// describe runs build, and names what it was building if it is the first to fail.
func (g *graph) describe(what func() string, build func()) {
	if g.err != nil {
		return
	}
	build()
	if g.err != nil {
		g.err = fmt.Errorf("%s: %w", what(), g.err)
	}
}

func (g *graph) tensor(name string, typ Type, l layout, more ...setting) *tensor {
	t := &tensor{name: name, typ: typ, layout: l}
	g.tensors++
	g.describe(func() string { return "tensor " + t.String() }, func() {
		t.desc = g.build(kindTensor,
			append(more, tensorType.is(typ), tensorDims.is(l.dims...), tensorStrides.is(l.strides...),
				tensorID.is(g.tensors), tensorAlignment.is(tensorAlign))...)
	})
	return t
}

func (g *graph) bound(b binding, typ Type, l layout, more ...setting) *tensor {
	t := g.tensor(b.name, typ, l, more...)
	b.id = g.tensors
	g.bindings = append(g.bindings, b)
	return t
}

// virtual returns a tensor that only passes from node to node.
func (g *graph) virtual(name string, typ Type, l layout) *tensor {
	return g.tensor(name, typ, l, tensorVirtual.is(true))
}

// operand returns the tensor at the address in the field of [Operands] with that name.
func (g *graph) operand(name string, typ Type, l layout) *tensor {
	return g.bound(binding{name: name, operand: operandFields[name]}, typ, l)
}

// scalar returns a constant with four axes.
func (g *graph) scalar(name string, value float32) *tensor {
	return g.bound(binding{name: name, scalar: &[tensorAlign / 4]float32{value}}, F32, rowMajor(1, 1, 1, 1),
		tensorByValue.is(true))
}

// reserve returns the offset of some 32-bit words of the workspace.
func (g *graph) reserve(words int64) int64 {
	offset := g.scratch
	g.scratch += roundUp(4 * words)
	return offset
}

// temporary returns a dense float32 tensor in the workspace.
func (g *graph) temporary(name string, dims ...int64) *tensor {
	l := rowMajor(dims...)
	return g.bound(binding{name: name, offset: g.reserve(dims[0] * l.strides[0])}, F32, l)
}

// lengths returns a tensor in the workspace that holds the same length for each member of a batch.
func (g *graph) lengths(name string, batch, length int64) *tensor {
	return g.bound(binding{name: name, offset: g.reserve(batch), fill: length, words: batch}, i32,
		rowMajor(batch, 1, 1, 1))
}

// node adds a node that computes y from inputs, and returns y.
func (g *graph) node(y *tensor, inputs []*tensor, build func() descriptor) *tensor {
	g.describe(func() string { return fmt.Sprintf("the node that computes %v from %q", y, inputs) }, func() {
		g.nodes = append(g.nodes, build())
	})
	return y
}

// pointwise computes y from one to three inputs, in the type compute.
func (g *graph) pointwise(y *tensor, op constant, compute Type, inputs []*tensor, more ...setting) *tensor {
	return g.node(y, inputs, func() descriptor {
		desc := g.build(kindPointwise,
			append([]setting{pointwiseMode.is(op.value), pointwiseCompute.is(compute)}, more...)...)
		settings := []setting{pointwiseDesc.is(desc), pointwiseY.is(y.desc)}
		for i, port := range []attribute[descriptor]{pointwiseX, pointwiseB, pointwiseT}[:len(inputs)] {
			settings = append(settings, port.is(inputs[i].desc))
		}
		return g.build(kindPointwiseNode, settings...)
	})
}

// into computes y pointwise in float32.
func (g *graph) into(y *tensor, op constant, inputs ...*tensor) *tensor {
	return g.pointwise(y, op, F32, inputs)
}

// apply is into for a virtual float32 result that is laid out like the first input.
func (g *graph) apply(name string, op constant, inputs ...*tensor) *tensor {
	return g.into(g.virtual(name, F32, inputs[0].layout), op, inputs...)
}

// test is apply for a comparison or a logical operation.
func (g *graph) test(name string, op constant, inputs ...*tensor) *tensor {
	return g.pointwise(g.virtual(name, boolean, inputs[0].layout), op, boolean, inputs)
}

// index returns each element's place along an axis of x.
func (g *graph) index(name string, x *tensor, axis int64, compute Type) *tensor {
	return g.pointwise(g.virtual(name, i32, x.layout), opIndex, compute, []*tensor{x}, pointwiseAxis.is(axis))
}

// reduce combines x along the axes on which y is shorter.
func (g *graph) reduce(y *tensor, op constant, x *tensor) *tensor {
	return g.node(y, []*tensor{x}, func() descriptor {
		desc := g.build(kindReduction, reductionCompute.is(F32), reductionOperator.is(op.value))
		return g.build(kindReductionNode, reductionDesc.is(desc), reductionX.is(x.desc), reductionY.is(y.desc))
	})
}

// matmul computes y = a·b. Those of m, n and k that are not nil hold the product's sizes for each member of the batch.
func (g *graph) matmul(y, a, b, m, n, k *tensor) *tensor {
	return g.node(y, []*tensor{a, b}, func() descriptor {
		desc := g.build(kindMatmul, matmulCompute.is(F32))
		settings := []setting{matmulA.is(a.desc), matmulB.is(b.desc), matmulC.is(y.desc), matmulDesc.is(desc)}
		for i, size := range []*tensor{m, n, k} {
			if size != nil {
				settings = append(settings, []attribute[descriptor]{matmulM, matmulN, matmulK}[i].is(size.desc))
			}
		}
		return g.build(kindMatmulNode, settings...)
	})
}

// transpose returns x with its last two axes swapped, as the type typ.
func (g *graph) transpose(name string, typ Type, x *tensor) *tensor {
	y := g.virtual(name, typ, x.transposed())
	return g.node(y, []*tensor{x}, func() descriptor {
		return g.build(kindReshapeNode, reshapeX.is(x.desc), reshapeY.is(y.desc))
	})
}

// bernoulliMask fills y with ones at the given rate, and with zeros otherwise.
func (g *graph) bernoulliMask(y *tensor, rate float64, seed, offset *tensor) *tensor {
	return g.node(y, []*tensor{seed, offset}, func() descriptor {
		desc := g.build(kindRandom, randomDistribution.is(bernoulli.value), randomProbability.is(rate))
		return g.build(kindRandomNode, randomY.is(y.desc), randomDesc.is(desc), randomSeed.is(seed.desc),
			randomOffset.is(offset.desc))
	})
}

// finalize joins the nodes into what engines are chosen for.
func (g *graph) finalize(h Handle) descriptor {
	return g.build(kindGraph, graphNodes.is(g.nodes...), graphHandle.is(h))
}
