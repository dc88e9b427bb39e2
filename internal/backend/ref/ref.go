// Package ref is the reference back end: plain loops in float64 over the graph as it was traced, with no pass but
// the expansion of composites. The other back ends are tested against it.
//
// It rounds every 16-bit result, but a float32 only where a graph casts, compares or stores it. It ignores precisions.
package ref

import (
	"context"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

type device struct{ backend.Host }

// Open returns the back end.
func Open() backend.Device { return &device{} }

func (*device) Name() (id, hardware string) { return "ref", "float64 reference" }

func (*device) Close() error { return nil }

func (d *device) Compile(_ context.Context, g *ir.Graph, _ backend.Options) (backend.Executable, error) {
	g = g.Expand(func(n *ir.Node) bool { _, ok := n.Attr.(ir.HostCall); return ok })
	return &executable{device: d, graph: g, vars: backend.Uses(g)}, g.Verify()
}

type executable struct {
	device *device
	graph  *ir.Graph
	vars   []backend.VarUse
}

func (*executable) Memory() (working, more int64) { return 0, 0 }

func (e *executable) Vars() []backend.VarUse { return e.vars }

func (*executable) Close() error { return nil }

func (e *executable) Run(ctx context.Context, vars []backend.Buffer, in, out []backend.Value) (backend.Pending, error) {
	stored := map[*ir.Var][]byte{}
	for i, use := range e.vars {
		stored[use.Var] = vars[i].(*backend.HostBuffer).Data
	}
	values, results := map[*ir.Node]tensor{}, map[*ir.Node][][]byte{}
	for _, n := range e.graph.Nodes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := backend.CheckHostMemory(int64(n.Size()) * 16); err != nil { // each element is an ir.Scalar
			return nil, err
		}
		args := make([]tensor, len(n.In))
		for i, x := range n.In {
			args[i] = values[x]
		}
		switch n.Op {
		case ir.OpInput:
			values[n] = load(n.Type, in[n.Attr.(int)].Bytes())
		case ir.OpVar:
			values[n] = load(n.Type, stored[n.Attr.(*ir.Var)])
		case ir.OpResult:
			values[n] = load(n.Type, results[n.In[0]][n.Attr.(int)])
		case ir.OpComposite:
			results[n] = allocate(n.Results)
			given := allocate(ir.Types(n.In))
			for i, x := range n.In {
				store(x.DType, given[i], args[i])
			}
			if err := n.Attr.(ir.HostCall).Call(given, results[n]); err != nil {
				return nil, err
			}
		default:
			describe := func() (string, string) { return n.Name(), n.Pos() }
			_ = e.device.Timed(func() error { values[n] = evaluate(n, args); return nil }, describe)
		}
	}
	for i, n := range e.graph.Outputs {
		store(n.DType, out[i].Bytes(), values[n])
	}
	held := e.graph.Hold != nil && values[e.graph.Hold][0].I != 0
	for _, u := range e.graph.Updates {
		if u.Always || !held {
			store(u.Var.DType, stored[u.Var], values[u.Value])
		}
	}
	return nil, nil
}

// tensor holds elements in row-major order.
type tensor []ir.Scalar

func allocate(types []ir.Type) [][]byte {
	blocks := make([][]byte, len(types))
	for i, t := range types {
		blocks[i] = raw.Make(t.Bytes())
	}
	return blocks
}

func load(t ir.Type, data []byte) tensor {
	x := make(tensor, t.Shape.Size())
	for i := range x {
		x[i] = t.DType.Get(data, i)
	}
	return x
}

func store(d ir.DType, data []byte, x tensor) {
	for i, s := range x {
		d.Put(data, i, s)
	}
}
