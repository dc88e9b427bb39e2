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

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/kinds"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/hub"
	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
)

func init() { register[infoCommand]("info", "Describe a model or a weights file.") }

type infoCommand struct {
	File string `arg:"" help:"${info_file}"`
}

// Help gives the long description.
func (*infoCommand) Help() string {
	return `For an ONNX model it also lists all that the model uses and kiln lacks.

Example:

  kiln info model.onnx`
}

func (c *infoCommand) run(ctx context.Context, con *job.Console) error {
	describe, table := describeFile, tabwriter.NewWriter(con.Stdout, 0, 0, 2, ' ', 0)
	if job.IsFolder(c.File) {
		describe = describeRun
	} else if isHubName(c.File) {
		con.Printf("%s is no file here, so it is taken from Hugging Face's hub", c.File)
		describe = describeOnHub
	}
	if err := describe(ctx, table, c.File); err != nil {
		return err
	}
	return table.Flush()
}

// isHubName reports whether a name is of the hub's form, and has no ending of a model's file.
func isHubName(name string) bool {
	_, remote, _ := hub.Resolve(name)
	return remote && !slices.Contains([]string{".onnx", ".safetensors", ".ckpt", ".nnet", ".proto"}, filepath.Ext(name))
}

func describeOnHub(ctx context.Context, w io.Writer, name string) error {
	all := kinds.All()
	scores := fits(all, name)
	return all[slices.Index(scores, slices.Max(scores))].Describe(ctx, w, name, nil)
}

func describeRun(ctx context.Context, w io.Writer, dir string) error {
	err := notAModel("info", dir)
	if kind := recognize(dir, nil); kind != nil {
		return kind.Describe(ctx, w, dir, nil)
	}
	for _, kind := range kinds.All() {
		if fit(kind, dir) != isModel {
			continue
		}
		err = kind.Describe(ctx, w, dir, nil)
		if err != nil {
			break
		}
	}
	return err
}

// headSize is how much of a file's start tells its format.
const headSize = 512

// recognize returns the kind whose model a file is, or nil.
func recognize(path string, head []byte) job.Kind {
	for _, kind := range kinds.All() {
		if kind.Recognizes(path, head) {
			return kind
		}
	}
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
	head, _ := r.Peek(headSize) // a shorter file fails below
	switch kind := recognize(path, head); {
	case isWeights(head), filepath.Ext(path) == ".safetensors":
		err = describeWeights(w, r)
	case bytes.HasPrefix(head, []byte("kilnckpt")), filepath.Ext(path) == ".ckpt":
		err = describeCheckpoint(w, r)
	case kind != nil:
		err = kind.Describe(ctx, w, path, r)
	default:
		m, unread := wire.ReadFile(path)
		if unread != nil && filepath.Ext(path) != ".onnx" {
			return fmt.Errorf("%w. Nor is it a model that kiln trains, a safetensors file or a checkpoint", unread)
		} else if unread != nil {
			return unread
		}
		err = describeONNX(w, m)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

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

func describeONNX(w io.Writer, m *wire.Model) error {
	_, lacking, err := ops.NewPlan("", m, nil)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "format\tONNX, opset %d, written by %q\n", m.Opset, m.Producer)
	stored, total, tensors := map[string]bool{}, 0, 0
	for _, t := range m.Graph.Initializers {
		stored[t.Name] = true
		if t.DType.IsFloat() {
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
