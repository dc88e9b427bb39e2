package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/onnx"
)

func init() {
	register("export", "Write a trained model as ONNX.", func() command { return &exportCommand{} })
}

type exportCommand struct {
	Model     string `arg:"" help:"A run's folder, or an nnet1 model."`
	Transform string `placeholder:"FILE" help:"An nnet1 feature transform to put in front (default: a run folder's own)."`
	Out       string `required:"" placeholder:"FILE" help:"The ONNX file to write."`
	Overwrite bool   `help:"Let --out replace a file that holds anything but this same export."`
}

// Help gives the long description.
func (*exportCommand) Help() string {
	return `For an nnet1 model the input, "features", holds the frames of one utterance, and "output" has a row for each.
For images the input, "image", is a batch of bytes, by channel, row and column. The columns of "probabilities" are the classes in the order that kiln info gives.

Example:

  kiln export exp --out final.onnx`
}

func (c *exportCommand) run(ctx context.Context, con *console) error {
	sources := []string{c.Model, c.Transform, imagejob.WeightsPath(c.Model)}
	for _, name := range []string{modelFile, transformFile, imagejob.DescriptionFile} {
		sources = append(sources, filepath.Join(c.Model, name))
	}
	var model bytes.Buffer
	if err := c.export(ctx, con, &model); err != nil {
		return err
	}
	same := func(r *bufio.Reader) bool {
		found, _ := io.ReadAll(io.LimitReader(r, int64(model.Len())+1))
		return bytes.Equal(found, model.Bytes())
	}
	file := output{flag: "--out", path: c.Out, overwrite: c.Overwrite, inputs: sources, what: "this model", earlier: same}
	return file.write(atomicfile.Bytes(c.Out, model.Bytes()).Fill)
}

func (c *exportCommand) export(ctx context.Context, con *console, w io.Writer) error {
	eng, err := kiln.Open("cpu")
	if err != nil {
		return err
	}
	defer eng.Close()
	if !isFolder(c.Model) {
		return c.nnet1(ctx, con, w, eng)
	}
	images, files, err := runContents(c.Model)
	switch {
	case err != nil:
		return err
	case images && files.Network != "":
		return fmt.Errorf("%s holds both an image classifier and an nnet1 model; give %s, or move it away", c.Model, files.Network)
	case images:
		return c.images(w, eng)
	}
	return c.nnet1(ctx, con, w, eng)
}

// runContents reports whether a run's folder holds an image classifier, and names its nnet1 files, if it has them.
func runContents(dir string) (images bool, nnet1 modelFlags, err error) {
	images = exists(imagejob.WeightsPath(dir))
	model, transform := filepath.Join(dir, modelFile), filepath.Join(dir, transformFile)
	switch {
	case exists(model) && exists(transform):
		nnet1 = modelFlags{Network: model, Transform: transform}
	case exists(model):
		nnet1.Network = model
	case !images:
		err = fmt.Errorf("%s has no %s and no %s: no run has saved a model there", dir, modelFile, filepath.Base(imagejob.WeightsPath(dir)))
	}
	return images, nnet1, err
}

func (c *exportCommand) images(w io.Writer, eng *kiln.Engine) error {
	if c.Transform != "" {
		return fmt.Errorf("--transform is for nnet1 models, and %s holds an image classifier", c.Model)
	}
	classifier, err := imagejob.Load(eng, c.Model)
	if err != nil {
		return err
	}
	image := onnx.Value{Name: "image", DType: kiln.Uint8, Shape: []int{-1, classifier.Channels, classifier.Height, classifier.Width}}
	return onnx.Export(w, eng, classifier.Probabilities, classifier.Weights(), []onnx.Value{image}, onnx.OutputNames("probabilities"))
}

func (c *exportCommand) nnet1(ctx context.Context, con *console, w io.Writer, eng *kiln.Engine) error {
	files, err := modelFlags{Network: c.Model, Transform: c.Transform}.inFolder(ctx, con)
	if err != nil {
		return err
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
	forward := func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x := in[0]
		for _, part := range chain {
			x = part.Forward(x)
		}
		return []kiln.Tensor{x}
	}
	features := onnx.Value{Name: "features", DType: kiln.Float32, Shape: []int{-1, chain[0].InputDim()}}
	return onnx.Export(w, eng, forward, kiln.Vars(chain), []onnx.Value{features})
}
