package ir

import (
	"errors"
	"fmt"
)

// Verify reports the first broken invariant of the graph: a fault in a pass or an expansion, never a user's.
func (g *Graph) Verify() error {
	defined := make(map[*Node]bool, len(g.Nodes))
	for i, n := range g.Nodes {
		for _, x := range n.In {
			if !defined[x] {
				return fmt.Errorf("node %d (%s) comes before its input", i, n.Name())
			}
		}
		if err := g.verifyNode(n); err != nil {
			return fmt.Errorf("node %d (%s of %v, giving %v): %w", i, n.Name(), Types(n.In), n.Type, err)
		}
		defined[n] = true
	}
	for _, n := range g.Roots() {
		if !defined[n] {
			return errors.New("a result is not among the nodes")
		}
	}
	updated := map[*Var]bool{}
	for _, u := range g.Updates {
		if updated[u.Var] || !u.Value.Same(u.Var.Type) {
			return fmt.Errorf("%s is updated twice, or with %v for %v", u.Var.Name, u.Value.Type, u.Var.Type)
		}
		updated[u.Var] = true
	}
	return nil
}

// Types returns the type of each node.
func Types(nodes []*Node) []Type {
	types := make([]Type, len(nodes))
	for i, n := range nodes {
		types[i] = n.Type
	}
	return types
}

func (g *Graph) verifyNode(n *Node) error {
	var ok bool
	switch in := n.In; n.Op {
	case OpInput:
		if n.IsPlaceholder() {
			return errors.New("a tensor made inside the body of a Scan is used outside it")
		}
		ok = n.Same(g.Inputs[n.Attr.(int)])
	case OpReshape:
		ok = n.DType == in[0].DType && n.Size() == in[0].Size()
	case OpView:
		ok = n.DType == in[0].DType && viewFits(n)
	case OpDetach, OpCopy:
		ok = n.Same(in[0].Type)
	case OpPad, OpConcat, OpReduce:
		ok = n.DType == in[0].DType && n.Rank() == in[0].Rank()
	case OpGather:
		ok = n.DType == in[0].DType && n.Shape.Equal(in[1].Shape) && in[1].DType.IsInt()
	case OpScatter:
		ok = n.Same(in[0].Type) && in[1].Shape.Equal(in[2].Shape) && in[2].DType == n.DType
	case OpMatMul:
		p := ProductOf(n.Attr.(MatMul), in)
		ok = (p.A.DType == p.B.DType || p.A.DType == F32 && p.B.DType.IsHalf()) && p.A.Dim(-1) == p.B.Dim(-2) &&
			n.Shape.Equal(p.A.Shape.With(n.Rank()-1, p.B.Dim(-1))) && (p.C == nil || n.Same(p.C.Type))
	case OpResult:
		ok = in[0].Op == OpComposite && n.Same(in[0].Results[n.Attr.(int)])
	case OpTuple:
		return errors.New("a tuple outlived its rewrite")
	default:
		ok = !n.Op.Elementwise() || elementwiseFits(n)
	}
	if !ok {
		return errors.New("the types do not fit")
	}
	return nil
}

func elementwiseFits(n *Node) bool {
	if len(n.In) != n.Op.Info().Arity {
		return false
	}
	want := n.DType
	if n.Op == OpCast || n.Op.Info().Compare {
		want = n.In[0].DType
	}
	for i, x := range n.In {
		if !x.Shape.Equal(n.Shape) || x.DType != want && (n.Op != OpSelect || i != 0) {
			return false
		}
	}
	return true
}

func viewFits(n *Node) bool {
	v := n.Attr.(View)
	if len(v.Start) != n.In[0].Rank() || len(v.Walks) != n.Rank() {
		return false
	}
	for axis, start := range v.Start {
		least, most := start, start
		for i, walk := range v.Walks {
			if reach := walk.Step * (n.Shape[i] - 1); walk.Axis == axis {
				least, most = least+min(reach, 0), most+max(reach, 0)
			}
		}
		if n.Size() > 0 && (least < 0 || most >= n.In[0].Shape[axis]) {
			return false
		}
	}
	return true
}
