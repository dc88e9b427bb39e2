package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/safetensors"
)

func init() {
	register("info", "Describe a model or a weights file.", func() command { return &infoCommand{} })
}

type infoCommand struct {
	File string `arg:"" help:"An ONNX model, an nnet1 model, a safetensors file or an image run's folder."`
}

// Help gives the long description.
func (*infoCommand) Help() string {
	return `For an ONNX model it also lists all that the model uses and kiln lacks.

Example:

  kiln info model.onnx`
}

func (c *infoCommand) run(_ context.Context, con *console) error {
	path := c.File
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "model.safetensors")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	r, table := bufio.NewReader(file), tabwriter.NewWriter(con.stdout, 0, 0, 2, ' ', 0)
	head, _ := r.Peek(9) // a shorter file fails below
	switch {
	case len(head) == 9 && head[8] == '{' && head[7] == 0, filepath.Ext(path) == ".safetensors":
		err = describeWeights(table, r)
	case bytes.HasPrefix(head, []byte("\x00B")), bytes.HasPrefix(bytes.TrimSpace(head), []byte("<")):
		err = describeNnet1(table, r)
	default:
		var m *wire.Model
		if m, err = wire.ReadFile(path); err != nil {
			return err
		}
		err = describeONNX(table, m)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return table.Flush()
}

func describeWeights(w io.Writer, r io.Reader) error {
	tensors, metadata, err := safetensors.Read(r)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, "format\tsafetensors")
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		fmt.Fprintf(w, "metadata\t%s=%q\n", key, metadata[key])
	}
	slices.SortFunc(tensors, func(a, b safetensors.Tensor) int { return strings.Compare(a.Name, b.Name) })
	total := 0
	for _, t := range tensors {
		fmt.Fprintf(w, "tensor\t%s\t%s%v\n", t.Name, strings.ToLower(t.DType), t.Shape)
		total += ir.Shape(t.Shape).Size()
	}
	fmt.Fprintf(w, "elements\t%d in %d tensors\n", total, len(tensors))
	return nil
}

func describeNnet1(w io.Writer, r io.Reader) error {
	net, err := nnet.Read(r)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, "format\tKaldi nnet1")
	if len(net.Components) > 0 {
		fmt.Fprintf(w, "input\tf32[frames %d]\noutput\tf32[frames %d]\n", net.InputDim(), net.OutputDim())
	}
	for _, c := range net.Components {
		fmt.Fprintf(w, "layer\t%s\t%d to %d\n", c.Type, c.In, c.Out)
	}
	fmt.Fprintf(w, "parameters\t%d\n", net.NumParams())
	return nil
}

func describeONNX(w io.Writer, m *wire.Model) error {
	_, lacking, err := ops.NewPlan("", m, nil)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "format\tONNX, opset %d, written by %q\n", m.Opset, m.Producer)
	stored, total, tensors := map[string]bool{}, 0, 0
	for _, t := range m.Graph.Initializers {
		if stored[t.Name] = true; t.DType.IsFloat() {
			total, tensors = total+t.Shape.Size(), tensors+1
		}
	}
	for _, v := range m.Graph.Inputs {
		if !stored[v.Name] {
			fmt.Fprintf(w, "input\t%s\t%v\n", v.Name, v)
		}
	}
	for _, v := range m.Graph.Outputs {
		fmt.Fprintf(w, "output\t%s\t%v\n", v.Name, v)
	}
	counts, last := map[string]int{}, map[string]*wire.Node{}
	ops.Walk(m.Graph, func(n *wire.Node) { counts[n.Op], last[n.Op] = counts[n.Op]+1, n })
	for _, op := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(w, "op\t%s\t%d, the last giving %s\n", op, counts[op], strings.Join(last[op].Outputs, ", "))
	}
	fmt.Fprintf(w, "parameters\t%d in %d tensors\n", total, tensors)
	for _, feature := range lacking {
		fmt.Fprintf(w, "unsupported\t%s\n", feature)
	}
	return nil
}
