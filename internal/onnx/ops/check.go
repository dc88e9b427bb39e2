package ops

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/onnx/wire"
)

// kinds are the letters of an attribute's kind in the table. A d is an element type.
var kinds = map[string]wire.Kind{
	"f": wire.KindFloat, "i": wire.KindInt, "d": wire.KindInt, "s": wire.KindString, "t": wire.KindTensor,
	"g": wire.KindGraph, "F": wire.KindFloats, "I": wire.KindInts,
}

// checker finds the first way in which a graph is malformed, and all that it uses and kiln lacks.
type checker struct {
	opset   int
	err     error
	lacking map[string]bool
	defined map[string]bool
}

func (k *checker) lack(format string, args ...any) { k.lacking[fmt.Sprintf(format, args...)] = true }

func (k *checker) fail(format string, args ...any) {
	if k.err == nil {
		k.err = fmt.Errorf(format, args...)
	}
}

func (k *checker) list() []string { return slices.Sorted(maps.Keys(k.lacking)) }

func (k *checker) element(e wire.Element) {
	if !e.DType().Valid() {
		k.lack("type %v", e)
	}
}

func (k *checker) graph(g *wire.Graph) {
	var local []string
	define := func(name string) {
		if k.defined[name] {
			k.fail("the value %q is defined twice", name)
		} else if name != "" {
			k.defined[name], local = true, append(local, name)
		}
	}
	if g.Sparse {
		k.lack("sparse initializers")
	}
	for _, t := range g.Initializers {
		k.element(t.Element)
		define(t.Name)
	}
	for _, v := range slices.Concat(g.Inputs, g.Outputs) {
		if v.Container != "" {
			k.lack("type %s", v.Container)
		} else if v.Element != 0 {
			k.element(v.Element)
		}
	}
	for _, v := range fed(g) {
		define(v.Name)
	}
	for _, n := range g.Nodes {
		for _, name := range n.Inputs {
			if name != "" && !k.defined[name] && !g.Sparse {
				k.fail("%s reads %q, which nothing before it defines: the graph has a cycle, is out of order, or lacks that value", describe(n), name)
			}
		}
		k.node(n)
		for _, name := range n.Outputs {
			define(name)
		}
	}
	for _, v := range g.Outputs {
		if !k.defined[v.Name] {
			k.fail("nothing defines the output %q", v.Name)
		}
	}
	for _, name := range local {
		delete(k.defined, name)
	}
}

// fed returns the inputs that a caller gives. Old files list their initializers as inputs too.
func fed(g *wire.Graph) []wire.Value {
	stored := map[string]bool{}
	for _, t := range g.Initializers {
		stored[t.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(g.Inputs), func(v wire.Value) bool { return stored[v.Name] })
}

func describe(n *wire.Node) string {
	if n.Name == "" {
		return n.Op
	}
	return fmt.Sprintf("%s %q", n.Op, n.Name)
}

func (k *checker) node(n *wire.Node) {
	o, known := table[n.Op]
	if n.Op == "Scan" && k.opset < 9 {
		k.lack("op Scan before opset 9")
		return
	}
	for _, a := range n.Attrs {
		if a.Tensor != nil {
			k.element(a.Tensor.Element)
		}
		if a.Graph != nil {
			k.graph(a.Graph)
			takes := 0
			if n.Op == "Scan" {
				takes = len(n.Inputs)
			}
			if known && (len(a.Graph.Outputs) != len(n.Outputs) || len(fed(a.Graph)) != takes) {
				k.fail("the graph %s of %s does not fit it", a.Name, describe(n))
			}
		}
		if known {
			k.attr(n, o, a)
		}
	}
	if !known {
		k.lack("op %s", n.Op)
		return
	}
	names := strings.Fields(o.inputs)
	if len(n.Inputs) > len(names) && !strings.HasSuffix(o.inputs, "*") {
		k.lack("%s with %d inputs", n.Op, len(n.Inputs))
	}
	for i := range max(len(names), len(n.Inputs)) {
		if (i >= len(n.Inputs) || n.Inputs[i] == "") && !o.marked(i, "?") {
			k.fail("%s lacks input %d", describe(n), i)
		}
	}
	if len(n.Outputs) == 0 {
		k.fail("%s has no output", describe(n))
	}
	for i, name := range n.Outputs {
		if i >= o.outputs && name != "" {
			k.lack("output %d of %s", i, n.Op)
		}
	}
	for spec := range strings.FieldsSeq(o.attrs) {
		if name := spec[1:strings.IndexAny(spec, ":=")]; spec[0] == '!' && n.Attr(name) == nil {
			k.fail("%s lacks the attribute %s", describe(n), name)
		}
	}
}

func (k *checker) attr(n *wire.Node, o op, a *wire.Attr) {
	for spec := range strings.FieldsSeq(o.attrs) {
		spec = strings.TrimPrefix(spec, "!")
		if kind, ok := strings.CutPrefix(spec, a.Name+":"); ok {
			if a.Kind != kinds[kind] {
				k.fail("the attribute %s of %s has the wrong type", a.Name, describe(n))
			} else if kind == "d" {
				k.element(wire.Element(a.Ints[0]))
			}
			return
		}
		if values, ok := strings.CutPrefix(spec, a.Name+"="); ok {
			given := slices.Clone(a.Strings)
			for _, i := range a.Ints {
				given = append(given, strconv.Itoa(i))
			}
			if len(given) == 0 || (len(a.Ints) > 0) != (values[0] <= '9') {
				k.fail("the attribute %s of %s has the wrong type", a.Name, describe(n))
			}
			for _, value := range given {
				if !slices.Contains(strings.Split(values, "|"), value) {
					k.lack("attribute %s=%s of %s", a.Name, value, n.Op)
				}
			}
			return
		}
	}
	k.lack("attribute %s of %s", a.Name, n.Op)
}
