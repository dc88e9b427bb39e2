package cli

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/atomicfile"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/onnx"
)

func init() {
	register("export", "Write an nnet1 model as ONNX.", func() command { return &exportCommand{} })
}

type exportCommand struct {
	Model     string `arg:"" help:"An nnet1 model, or the folder of a run that trained one."`
	Transform string `placeholder:"FILE" help:"An nnet1 feature transform to put in front (default: a run folder's own)."`
	Out       string `required:"" placeholder:"FILE" help:"The ONNX file to write."`
}

// Help gives the long description.
func (*exportCommand) Help() string {
	return `The input, "features", holds the frames of one utterance, and "output" has a row for each.

Example:

  kiln export exp --out final.onnx`
}

func (c *exportCommand) run(ctx context.Context, con *console) error {
	files := modelFlags{Network: c.Model, Transform: c.Transform}
	if isFolder(c.Model) {
		if files.Network = filepath.Join(c.Model, modelFile); !exists(files.Network) {
			return fmt.Errorf("%s has no %s: only nnet1 runs can be exported", c.Model, modelFile)
		}
		if own := filepath.Join(c.Model, transformFile); c.Transform == "" && exists(own) {
			files.Transform = own
		}
	}
	net, transform, err := files.read(ctx, kaldi.Logger(con.log))
	if err != nil {
		return err
	}
	if net.InputDim() == 0 {
		return fmt.Errorf("%q has no components", files.Network)
	}
	chain := []*kaldi.Network{net}
	if transform.InputDim() > 0 {
		chain = []*kaldi.Network{transform, net}
	}
	eng, err := kiln.Open("cpu")
	if err != nil {
		return err
	}
	defer eng.Close()
	forward := func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x := in[0]
		for _, part := range chain {
			x = part.Forward(x)
		}
		return []kiln.Tensor{x}
	}
	features := onnx.Value{Name: "features", DType: kiln.Float32, Shape: []int{-1, chain[0].InputDim()}}
	return atomicfile.Write(c.Out, func(w io.Writer) error {
		return onnx.Export(w, eng, forward, kiln.Vars(chain), []onnx.Value{features})
	})
}
