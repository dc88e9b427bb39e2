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
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
)

func init() {
	register("info", "Describe a model or a weights file.", func() command { return &infoCommand{} })
}

type infoCommand struct {
	File string `arg:"" help:"An ONNX model, an nnet1 model or prototype, a safetensors file, a checkpoint or a run's folder."`
}

// Help gives the long description.
func (*infoCommand) Help() string {
	return `For an ONNX model it also lists all that the model uses and kiln lacks.

Example:

  kiln info model.onnx`
}

func (c *infoCommand) run(ctx context.Context, con *console) error {
	describe, table := describeFile, tabwriter.NewWriter(con.stdout, 0, 0, 2, ' ', 0)
	if isFolder(c.File) {
		describe = describeRun
	}
	if err := describe(ctx, table, c.File); err != nil {
		return err
	}
	return table.Flush()
}

func describeRun(ctx context.Context, w io.Writer, dir string) error {
	images, files, err := runContents(dir)
	if images {
		err = describeClassifier(w, dir)
	}
	for _, path := range []string{files.Transform, files.Network} {
		if path != "" && err == nil {
			fmt.Fprintf(w, "file\t%s\n", path)
			err = describeFile(ctx, w, path)
		}
	}
	return err
}

func describeClassifier(w io.Writer, dir string) error {
	eng, err := kiln.Open("cpu")
	if err != nil {
		return err
	}
	defer eng.Close()
	c, err := imagejob.Load(eng, dir)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "format\timage classifier, %s\n", c.Architecture())
	fmt.Fprintf(w, "input\timage\tu8[batch %d %d %d]\n", c.Channels, c.Height, c.Width)
	fmt.Fprintf(w, "output\tprobabilities\tf32[batch %d]\n", len(c.Classes))
	for i, class := range c.Classes {
		fmt.Fprintf(w, "class\t%d\t%q\n", i, class)
	}
	total, params := 0, c.Weights().Params()
	for name, v := range params.All() {
		fmt.Fprintf(w, "tensor\t%s\t%v%v\n", name, v.DType(), v.Shape())
		total += ir.Shape(v.Shape()).Size()
	}
	fmt.Fprintf(w, "parameters\t%d in %d tensors\n", total, params.Len())
	return nil
}

// describeFile tells a file's format by how it begins. ONNX has no mark of its own.
func describeFile(ctx context.Context, w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	r := bufio.NewReader(file)
	head, _ := r.Peek(256) // a shorter file fails below
	begins := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	switch {
	case isWeights(head), filepath.Ext(path) == ".safetensors":
		err = describeWeights(w, r)
	case begins("kilnckpt"), filepath.Ext(path) == ".ckpt":
		err = describeCheckpoint(w, r)
	case isNnet1(head), begins("\x1f\x8b"), bytes.HasPrefix(bytes.TrimSpace(head), []byte("<")), filepath.Ext(path) == ".nnet":
		err = describeNnet1(ctx, w, r)
	default:
		var m *wire.Model
		if m, err = wire.ReadFile(path); err != nil && filepath.Ext(path) != ".onnx" {
			return fmt.Errorf("%w. Nor is it an nnet1 model or prototype, a safetensors file or a checkpoint", err)
		} else if err != nil {
			return err
		}
		err = describeONNX(w, m)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

var nnet1Start = regexp.MustCompile(`^(\x00B|\s*<[A-Z][a-z]\w+>)`)

func isNnet1(head []byte) bool { return nnet1Start.Match(head) }

func isWeights(head []byte) bool { return len(head) > 8 && head[8] == '{' && head[7] == 0 }

func describeCheckpoint(w io.Writer, r io.Reader) error {
	file, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	sections, err := checkpoint.Decode(file)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, "format\tcheckpoint")
	for i, section := range sections {
		fmt.Fprintf(w, "section\t%d\t%d bytes\n", i+1, len(section))
		if isWeights(section) && err == nil {
			err = describeWeights(w, bytes.NewReader(section))
		}
	}
	return err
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

func describeNnet1(ctx context.Context, w io.Writer, r io.Reader) error {
	net, prototype, err := nnet.LoadFrom(ctx, r, 1, kio.Env{})
	if err != nil {
		return err
	}
	if prototype {
		fmt.Fprintln(w, "format\tKaldi nnet1 prototype")
	} else {
		fmt.Fprintln(w, "format\tKaldi nnet1")
	}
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
