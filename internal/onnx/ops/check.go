package ops

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// kinds are the letters of an attribute's kind in the table. A d is an element type, and an e may also be 0.
var kinds = map[string]wire.Kind{
	"f": wire.KindFloat, "i": wire.KindInt, "d": wire.KindInt, "s": wire.KindString, "t": wire.KindTensor,
	"e": wire.KindInt, "g": wire.KindGraph, "F": wire.KindFloats, "I": wire.KindInts,
}

// checker finds the first way in which a graph is malformed, and all that it uses and kiln lacks.
type checker struct {
	opset   int
	err     error
	lacking map[string]bool
	defined map[string]bool
	read    map[string]bool
	lacks   int                 // how often something was lacking
	refused map[*wire.Node]bool // the nodes for which it was

	bfloat16, castLike bool // whether the model uses these
}

func (k *checker) lack(format string, args ...any) {
	k.lacking[fmt.Sprintf(format, args...)] = true
	k.lacks++
}

func (k *checker) fail(format string, args ...any) {
	if k.err == nil {
		k.err = fmt.Errorf(format, args...)
	}
}

func (k *checker) list() []string { return slices.Sorted(maps.Keys(k.lacking)) }

func (k *checker) element(e wire.Element) {
	k.bfloat16 = k.bfloat16 || e.DType() == ir.BF16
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
		if v.Container != "" && v.Container != "sequence" {
			k.lack("type %s", v.Container)
		} else if v.Element != 0 {
			k.element(v.Element)
		}
	}
	for _, v := range Fed(g) {
		define(v.Name)
	}
	for _, n := range g.Nodes {
		for _, name := range n.Inputs {
			k.read[name] = true
			if name != "" && !k.defined[name] && !g.Sparse {
				k.fail("%s reads %q, which nothing before it defines: the graph has a cycle or lacks that value",
					describe(n), name)
			}
		}
		before := k.lacks
		k.node(n)
		if k.lacks > before {
			k.refused[n] = true
		}
		for _, name := range n.Outputs {
			define(name)
		}
	}
	for _, v := range g.Outputs {
		k.read[v.Name] = true
		if !k.defined[v.Name] {
			k.fail("nothing defines the output %q", v.Name)
		}
	}
	for _, name := range local {
		delete(k.defined, name)
	}
}

// Fed returns the inputs that a caller gives. Old files list their initializers as inputs too.
func Fed(g *wire.Graph) []wire.Value {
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
		n.Attrs = nil // so that nothing looks into a body that was not checked
		return
	}
	for _, a := range n.Attrs {
		if a.Tensor != nil {
			k.element(a.Tensor.Element)
		}
		if a.Graph != nil {
			k.graph(a.Graph)
			if known && !fits(n, a.Graph) {
				k.fail("the graph %s of %s does not fit it", a.Name, describe(n))
			}
		}
		if known {
			k.attr(n, o, a)
		}
	}
	if strings.HasPrefix(n.Op, "com.microsoft.nchwc.") {
		k.lack("the ops com.microsoft.nchwc.* (save the model at ORT_ENABLE_EXTENDED or lower)")
		return
	}
	if !known {
		k.lack("op %s", n.Op)
		return
	}
	if k.err == nil {
		k.combination(n)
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

// fits reports whether a graph takes and gives as many values as its node needs it to.
func fits(n *wire.Node, g *wire.Graph) bool {
	takes, gives := len(Fed(g)), len(g.Outputs)
	switch n.Op {
	case "Scan":
		return takes == len(n.Inputs) && gives == len(n.Outputs)
	case "Loop":
		return takes == len(n.Inputs) && takes >= 2 && gives == len(n.Outputs)+1 && gives >= takes-1 &&
			!slices.Contains(n.Inputs[2:], "")
	}
	return takes == 0 && gives == len(n.Outputs)
}

// ONNX's cases of the opsets before roundsFrom truncate to bfloat16, where its runtimes round.
const (
	roundsFrom = 16
	truncating = "a cast to bfloat16 before opset 16, whose rounding is in doubt"
)

// combination finds what the table cannot say, because it depends on more than one attribute's presence or value.
func (k *checker) combination(n *wire.Node) {
	c := &call{node: n}
	switch {
	case n.Op == "Cast" && k.opset < roundsFrom && c.dtype("to", 0) == ir.BF16:
		k.lack(truncating)
	case n.Op == "CastLike":
		k.castLike = true
	case n.Op == "Dropout" && c.has("seed") && len(n.Inputs) > 2 && n.Inputs[2] != "":
		k.lack("attribute seed of a Dropout that has a training_mode")
	}
}

// interfaces checks what the whole model takes and gives, after its graph.
func (k *checker) interfaces(inputs []wire.Value, g *wire.Graph) {
	for _, v := range slices.Concat(g.Inputs, g.Outputs) {
		if v.Container != "" {
			k.lack("type %s", v.Container)
		}
	}
	for _, v := range inputs {
		if v.Container == "" {
			k.element(v.Element)
		}
	}
	if k.castLike && k.bfloat16 && k.opset < roundsFrom {
		k.lack(truncating)
	}
}

func (k *checker) attr(n *wire.Node, o op, a *wire.Attr) {
	for spec := range strings.FieldsSeq(o.attrs) {
		spec = strings.TrimPrefix(spec, "!")
		if kind, ok := strings.CutPrefix(spec, a.Name+":"); ok {
			if a.Kind != kinds[kind] {
				k.fail("the attribute %s of %s has the wrong type", a.Name, describe(n))
			} else if kind == "d" || kind == "e" && a.Ints[0] != 0 {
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
