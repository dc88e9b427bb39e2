package ir

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"strings"
)

// String lists the graph, a node to a line, in a form that compares well between passes.
func (g *Graph) String() string {
	var w strings.Builder
	names := make(map[*Node]string, len(g.Nodes))
	for i, n := range g.Nodes {
		names[n] = fmt.Sprint("%", i)
		fmt.Fprintf(&w, "%s = %s", names[n], n.Name())
		for _, x := range n.In {
			fmt.Fprint(&w, " ", names[x])
		}
		if attr := n.attrText(); attr != "" {
			fmt.Fprint(&w, " ", attr)
		}
		if n.Op != OpComposite {
			fmt.Fprint(&w, " : ", n.Type)
		}
		if pos := n.Pos(); pos != "" {
			fmt.Fprint(&w, "  // ", pos)
		}
		w.WriteByte('\n')
	}
	for i, n := range g.Outputs {
		fmt.Fprintf(&w, "output %d = %s\n", i, names[n])
	}
	for _, u := range g.Updates {
		fmt.Fprintf(&w, "update %s = %s\n", u.Var.Name, names[u.Value])
	}
	if g.Hold != nil {
		fmt.Fprintf(&w, "hold if %s\n", names[g.Hold])
	}
	return w.String()
}

func (n *Node) attrText() string {
	switch attr := n.Attr.(type) {
	case nil:
		return ""
	case *Var:
		return attr.Name
	case Scalar:
		if n.DType.IsFloat() {
			return fmt.Sprint(attr.F)
		}
		return fmt.Sprint(attr.I)
	}
	if reflect.TypeOf(n.Attr).Kind() == reflect.Pointer {
		return ""
	}
	return fmt.Sprintf("%+v", n.Attr)
}

// Key is equal for two nodes of one builder exactly if they do the same to the same inputs.
func (n *Node) Key() string {
	key := fmt.Appendf(nil, "%d %v %T", n.Op, n.Type, n.Attr)
	const small = 1 << 16 // bytes; each layer may bring its own copy of such a table
	if literal, ok := n.Attr.(*Literal); ok && len(literal.Data) <= small {
		key = fmt.Appendf(key, "%x", sha256.Sum256(literal.Data))
	} else if n.Attr != nil && reflect.TypeOf(n.Attr).Kind() == reflect.Pointer {
		key = fmt.Appendf(key, "%p", n.Attr)
	} else {
		key = fmt.Append(key, n.Attr)
	}
	if n.Op == OpMatMul || n.Op == OpComposite {
		key = fmt.Append(key, n.Precision, n.Results)
	}
	if n.Again && len(n.In) > 0 && n.Base() == n && (n.Op != OpCast || n.In[0].Op != OpVar) {
		key = append(key, " again"...)
	}
	for _, x := range n.In {
		key = fmt.Append(key, " ", x.ID)
	}
	return string(key)
}
