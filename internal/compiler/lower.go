package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// lowering makes a step for each stored node.
type lowering struct {
	*planner
	layouts layouts
	buffer  map[*ir.Node]*loop.Buffer
	users   map[*ir.Node][]*ir.Node
}

func (p *planner) lower() error {
	l := lowering{p, newLayouts(p.target), map[*ir.Node]*loop.Buffer{}, p.graph.Users()}
	stored := chooseStored(p.graph, p.fused, p.target.BF16)
	variables := map[*ir.Var]*loop.Storage{}
	for i, use := range p.Vars {
		variables[use.Var] = &loop.Storage{Place: loop.Variable, Index: i, Bytes: use.Var.Bytes()}
	}
	p.old = map[*ir.Var]*loop.Buffer{}
	results := map[*ir.Node][]Operand{}

	for _, n := range p.graph.Nodes {
		if err := p.ctx.Err(); err != nil {
			return err
		}
		d, ok := stored[n]
		switch {
		case n.Op == ir.OpComposite:
			results[n] = l.call(n)
			continue
		case n.Op == ir.OpResult:
			l.buffer[n] = results[n.In[0]][n.Attr.(int)].Buffer
			continue
		case !ok:
			continue
		}
		b := p.newBuffer(d, n.Size())
		switch n.Op {
		case ir.OpInput:
			b.Storage.Place, b.Storage.Index = loop.Input, n.Attr.(int)
		case ir.OpVar:
			b.Storage, p.old[n.Attr.(*ir.Var)] = variables[n.Attr.(*ir.Var)], b
		case ir.OpLiteral:
			b.Storage.Place, b.Storage.Index = loop.Literal, len(p.Literals)
			p.Literals = append(p.Literals, n.Attr.(*ir.Literal).Data)
		case ir.OpMatMul:
			s := &Step{Call: n, In: l.operands(n.In), Out: []Operand{{b, 0, n.Shape, n.Shape.Strides()}}}
			s.tied = s.Product().C.Buffer
			l.add(n, s)
		default:
			l.kernels(n, b)
		}
		l.buffer[n] = b
	}

	for i, n := range p.graph.Outputs {
		storage := l.buffer[n.Base()].Storage
		storage.Place, storage.Index = loop.Output, i
	}
	for _, u := range p.graph.Updates {
		p.updates = append(p.updates, update{l.buffer[u.Value.Base()], p.old[u.Var], variables[u.Var]})
	}
	return nil
}

func (l lowering) add(n *ir.Node, s *Step) {
	s.nodes = []*ir.Node{n}
	l.Steps = append(l.Steps, s.refresh())
}

func (l lowering) operands(nodes []*ir.Node) []Operand {
	operands := make([]Operand, len(nodes))
	for i, n := range nodes {
		at := l.layouts.of(n)
		operands[i] = Operand{l.buffer[n.Base()], at.offset, n.Shape, at.strides}
	}
	return operands
}

func (l lowering) call(n *ir.Node) []Operand {
	claim, _ := l.target.claim(n)
	s := &Step{Call: n, In: l.operands(n.In)}
	for i, t := range n.Results {
		s.Out = append(s.Out, Operand{
			l.newBuffer(t.DType, t.Shape.Size()), 0, t.Shape, dense(t.Shape, at(claim.Out, i)).strides,
		})
	}
	l.add(n, s)
	return s.Out
}

// A reduction this short is written out as an expression, if that leaves it reading along memory.
const unrolled, unrolledRow = 32, 3

// manyParts is the most parts of a concatenation that are steps of their own, to fuse with what makes them. Every
// reader waits for every such step, which for many of both would take quadratic time.
const manyParts = 16

// kernels adds the steps that compute n into b.
func (l lowering) kernels(n *ir.Node, b *loop.Buffer) {
	if n.Size() == 0 {
		return
	}
	out := l.layouts.of(n)
	store := func(e *emitter, at []loop.Index, value int) loop.Instr {
		// A reader that joins this kernel must see the same rounded value as one that loads it.
		value = e.Compute(ir.OpCast, n.DType, e.Compute(ir.OpCast, b.DType, value))
		return loop.Instr{Kind: loop.Store, DType: n.DType, Buffer: b, Index: out.address(at), Args: []int{value}}
	}
	add := func(shape ir.Shape, order, reduced []int, body func(e *emitter, at []loop.Index) loop.Instr) *Step {
		k, computed := l.kernel(shape, order, reduced, body)
		s := &Step{Kernels: []*loop.Kernel{k}}
		l.add(n, s)
		s.nodes = append(s.nodes, computed...)
		return s
	}

	switch n.Op {
	case ir.OpConcat:
		axis, start, first := n.Attr.(int), 0, len(l.Steps)
		for _, part := range n.In {
			add(part.Shape, out.order(n.Shape), nil, func(e *emitter, at []loop.Index) loop.Instr {
				in := store(e, at, e.value(part, at, noMask))
				in.Index.Base += start * out.strides[axis]
				return in
			})
			start += part.Shape[axis]
		}
		if len(n.In) > manyParts {
			all := l.Steps[first]
			for _, s := range l.Steps[first+1:] {
				all.Kernels = append(all.Kernels, s.Kernels...)
			}
			l.Steps = append(l.Steps[:first], all.refresh())
		}

	case ir.OpScatter:
		s := n.Attr.(ir.Scatter)
		step := add(n.In[1].Shape, ir.Range(n.Rank()), nil, func(e *emitter, at []loop.Index) loop.Instr {
			target := slices.Clone(at)
			target[s.Axis] = e.clamped(e.value(n.In[1], at, noMask), n.Shape[s.Axis])
			in := store(e, target, e.value(n.In[2], at, noMask))
			if s.Add {
				in.Op = ir.OpAdd
			}
			if len(n.In) > 3 {
				enabled := e.Compute(ir.OpEq, ir.Bool, e.value(n.In[3], nil, noMask), e.Const(ir.Bool, ir.Scalar{}))
				in.Args = append(in.Args, enabled)
			}
			return in
		})
		step.tied = l.buffer[n.In[0].Base()]
		step.refresh()

	case ir.OpReduce:
		x, r := n.In[0], n.Attr.(ir.Reduce)
		order := l.layouts.of(x).order(x.Shape)
		long := slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return x.Shape[axis] == 1 })
		count := x.Size() / n.Size()
		if count <= unrolledRow || count <= unrolled && !slices.Contains(r.Axes, long[len(long)-1]) {
			add(n.Shape, out.order(n.Shape), nil, func(e *emitter, at []loop.Index) loop.Instr {
				return store(e, at, e.unroll(x, r, at))
			})
			return
		}
		add(x.Shape, order, r.Axes, func(e *emitter, at []loop.Index) loop.Instr {
			value := e.value(x, at, noMask)
			value = e.Add(loop.Instr{Kind: loop.Reduce, Op: r.Op, DType: held(n.DType), Args: []int{value}})
			at = slices.Clone(at)
			for _, axis := range r.Axes {
				at[axis] = loop.Index{}
			}
			return store(e, at, value)
		})

	default:
		add(n.Shape, out.order(n.Shape), nil, func(e *emitter, at []loop.Index) loop.Instr {
			return store(e, at, e.compute(n, at, noMask))
		})
	}
}

// address returns where the element at some coordinates lies.
func (l layout) address(at []loop.Index) loop.Index {
	index := loop.Index{Base: l.offset}
	for axis, x := range at {
		index = index.Plus(x, l.strides[axis])
	}
	return index
}

// kernel builds the loops over a shape, with its axes nested in the given order, around the store that body makes.
// A reshape inside may need a loop cut in two to keep addresses linear; the kernel is then built again.
func (l lowering) kernel(
	shape ir.Shape, order, reduced []int, body func(e *emitter, at []loop.Index) loop.Instr,
) (_ *loop.Kernel, computed []*ir.Node) {
	type dim struct{ axis, length, step int }
	var dims []dim
	for _, axis := range order {
		if shape[axis] > 1 {
			dims = append(dims, dim{axis, shape[axis], 1})
		}
	}
	for {
		lengths, isReduced, at := make([]int, len(dims)), make([]bool, len(dims)), make([]loop.Index, len(shape))
		for i, d := range dims {
			unit := loop.Index{Steps: make([]int, len(dims))}
			unit.Steps[i] = 1
			lengths[i], isReduced[i] = d.length, slices.Contains(reduced, d.axis)
			at[d.axis] = at[d.axis].Plus(unit, d.step)
		}
		e := &emitter{
			lowering: l, Builder: loop.NewBuilder(lengths, isReduced), values: map[valueKey]int{},
			bounds: map[int]int{},
		}
		e.Add(body(e, at))
		if e.cut.inner == 0 {
			return e.Prune(func(*loop.Buffer) bool { return true }).Simplify(), e.computed
		}
		d := dims[e.cut.dim]
		dims = slices.Replace(dims, e.cut.dim, e.cut.dim+1, dim{d.axis, d.length / e.cut.inner, d.step * e.cut.inner},
			dim{d.axis, e.cut.inner, d.step})
	}
}
