package onnx_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/onnx"
)

// op makes a node from a line such as "y = Add a b". A dash is a value that is left out.
func op(line string, attrs ...*wire.Attr) *wire.Node {
	left, right, _ := strings.Cut(line, " = ")
	names := func(text string) []string {
		words := strings.Fields(text)
		for i, word := range words {
			words[i] = strings.TrimPrefix(word, "-")
		}
		return words
	}
	words := names(right)
	return &wire.Node{Op: words[0], Inputs: words[1:], Outputs: names(left), Attrs: attrs}
}

func integer(name string, value int) *wire.Attr {
	return &wire.Attr{Name: name, Kind: wire.KindInt, Ints: []int{value}}
}

func float(name string, value float64) *wire.Attr {
	return &wire.Attr{Name: name, Kind: wire.KindFloat, Floats: []float64{value}}
}

func text(name, value string) *wire.Attr {
	return &wire.Attr{Name: name, Kind: wire.KindString, Strings: []string{value}}
}

func input(name string, d ir.DType) wire.Value {
	return wire.Value{Name: name, Element: wire.ElementOf(d)}
}

func shaped(name string, d ir.DType, shape ...int) wire.Value {
	v := wire.Value{Name: name, Element: wire.ElementOf(d), Ranked: true}
	for _, length := range shape {
		v.Dims = append(v.Dims, wire.Dim{Length: length})
	}
	return v
}

func floats(name string, values ...float32) *wire.Tensor {
	return &wire.Tensor{Name: name, Element: wire.ElementOf(ir.F32), Type: ir.Type{Shape: ir.Shape{len(values)}},
		Data: raw.Bytes(values)}
}

// graph has the float input x, and the first output of its last node.
func graph(nodes ...*wire.Node) *wire.Graph {
	return &wire.Graph{Nodes: nodes, Inputs: []wire.Value{input("x", ir.F32)},
		Outputs: []wire.Value{{Name: nodes[len(nodes)-1].Outputs[0]}}}
}

func ifElse(line string, then, otherwise *wire.Graph) *wire.Node {
	then.Inputs, otherwise.Inputs = nil, nil
	return op(line, &wire.Attr{Name: "then_branch", Kind: wire.KindGraph, Graph: then}, &wire.Attr{
		Name: "else_branch", Kind: wire.KindGraph, Graph: otherwise,
	})
}

func encode(g *wire.Graph) []byte { return (&wire.Model{Opset: 17, Graph: g}).Marshal() }

func load(t *testing.T, g *wire.Graph, opts ...onnx.Option) *onnx.Model {
	t.Helper()
	model, err := onnx.Read(bytes.NewReader(encode(g)), opts...)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}
