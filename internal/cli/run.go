package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/onnx"
)

func init() { register[runCommand]("run", "Run an ONNX model on the tensors of a file.") }

type runCommand struct {
	Model     string          `arg:"" help:"An ONNX file."`
	Inputs    string          `placeholder:"FILE" help:"${run_inputs}"`
	Outputs   string          `required:"" placeholder:"FILE" help:"The safetensors file to write."`
	Overwrite bool            `help:"Let --outputs replace a model, an input or any other file."`
	Engine    job.EngineFlags `embed:""`
}

// Help gives the long description.
func (*runCommand) Help() string {
	return `The default precision is fp32, on a GPU too.

Example:

  kiln run model.onnx --inputs in.safetensors --outputs out.safetensors`
}

func (c *runCommand) run(ctx context.Context, con *job.Console) error {
	model, err := onnx.Load(c.Model)
	if err != nil {
		return err
	}
	file := job.Output{
		Flag: "--outputs", Path: c.Outputs, Overwrite: c.Overwrite, Inputs: []string{c.Model, c.Inputs},
		What: "a file of outputs", Matches: func(r *bufio.Reader) bool { return holdsOutputs(r, model) },
	}
	if err := file.Check(); err != nil {
		return err
	}
	var inputs map[string]*kiln.Array
	if c.Inputs != "" {
		inputs, err = arrays.ReadFile(c.Inputs)
		if err != nil {
			return err
		}
	}
	for _, v := range model.Inputs() { // safetensors has no types of 4 bits
		if a := inputs[v.Name]; a != nil && safetensors.TypeNames[a.DType()] == safetensors.TypeNames[v.DType] {
			inputs[v.Name] = a.Cast(v.DType)
		}
	}
	eng, err := c.Engine.Open(con, kiln.FP32)
	if err != nil {
		return err
	}
	defer eng.Close()
	outputs, err := model.Compile(eng, c.Engine.Compile()...).Run(ctx, inputs)
	if err != nil {
		return err
	}
	for _, a := range outputs {
		if err := a.Wait(ctx); err != nil {
			return err
		}
	}
	return file.Write(func(w io.Writer) error { return arrays.Write(w, outputs, map[string]string{outputsKey: "1"}) })
}

// outputsKey is the metadata that tells a file of outputs from one of weights. Its value is a version.
const outputsKey = "kiln.outputs"

// holdsOutputs reports whether a safetensors file has that key, or else just the tensors that a model gives.
func holdsOutputs(r *bufio.Reader, model *onnx.Model) bool {
	const maxHeader = 1 << 20
	var header map[string]map[string]any
	_, _ = r.Discard(8) // the header's length
	if json.NewDecoder(io.LimitReader(r, maxHeader)).Decode(&header) != nil {
		return false
	}
	lacking := func(v onnx.Value) bool { return header[v.Name] == nil }
	return header["__metadata__"][outputsKey] != nil ||
		len(header) == len(model.Outputs()) && !slices.ContainsFunc(model.Outputs(), lacking)
}
