// Package imagejob is the job of training and using image classifiers. Its models are written on the public packages,
// as a user's would be.
package imagejob

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/imagemodel"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/onnx"
	"github.com/kiln/kiln/train"
)

// Kind is the [job.Kind].
type Kind struct {
	train   trainFlags
	eval    brokenFlags
	predict predictFlags
}

// About implements [job.Kind].
func (*Kind) About() job.About {
	about := job.About{Name: "images", Model: weightsFile, Companions: []string{descriptionFile}, HelpTexts: helpTexts}
	about.Help = map[string]job.Help{
		"train": {Text: "Every epoch of a fixed schedule is run, and the last is kept, or the best if the run stops " +
			"early. Test files are not read. The defaults are 6 epochs at rate 0.003 for cnn, and 30 at 0.1 for " +
			"resnet18 and resnet50, with momentum 0.9 and batches of up to 128. On a GPU the ResNets use bf16, and " +
			"cnn tf32. A run's folder, or a ResNet or a ViT of timm or transformers, such as " +
			"timm/resnet18.a1_in1k, is fine-tuned for 5 epochs.",
			Example: "kiln train --network resnet18 --data fashion-mnist --out run"},
		"eval": {Text: "It scores the test files of the folder --data or, if there are none, all its images. It " +
			"gives each class's count, precision and recall, and the confusion matrix.",
			Example: "kiln eval --network run --data fashion-mnist"},
		"export": {Text: `The input, "image", is a batch of bytes, by channel, row and column. The columns of ` +
			`"probabilities" are the classes in the order that kiln info gives.`,
			Example: "kiln export run --out classifier.onnx"},
		"predict": {Text: "Each line has a file, a class and its probability, with tabs between them. A name with a " +
			"control character is quoted. Images are " + imagefile.Formats +
			", and are cut and scaled as they were in training.",
			Example: "kiln predict --network run --top 3 shoe.png photos"},
	}
	for _, n := range networks {
		about.Networks = append(about.Networks, n.Name)
	}
	return about
}

// Recognizes implements [job.Kind]. It knows the folders of pretrained models; [job.About] describes a run's.
func (*Kind) Recognizes(network string, _ []byte) bool { return imagemodel.IsModel(network) }

// OwnsHubName implements [job.HubAsker].
func (*Kind) OwnsHubName(ctx context.Context, name string) (bool, error) {
	return imagemodel.IsOnHub(ctx, name)
}

// Flags implements [job.Kind].
func (k *Kind) Flags(command string) any {
	return map[string]any{"train": &k.train, "eval": &k.eval, "export": &struct{}{}, "predict": &k.predict}[command]
}

// withClassifier opens the engine and the model of a request for the length of a call.
func withClassifier(ctx context.Context, req *job.Request, use func(*kiln.Engine, *Classifier) error) error {
	eng, err := req.Engine.Open(req.Console, kiln.TF32)
	if err != nil {
		return err
	}
	defer eng.Close()
	c, err := Load(ctx, eng, req.Network, req.Log)
	if err != nil {
		return err
	}
	return use(eng, c)
}

// Score implements [job.Kind].
func (k *Kind) Score(ctx context.Context, req job.Request, dir string) (job.Score, error) {
	score := job.Score{Unit: "images"}
	err := withClassifier(ctx, &req, func(eng *kiln.Engine, c *Classifier) error {
		fitting := []data.Option{fitTo(c.shape()), data.Classes(c.Classes...)}
		images, skipped, err := k.eval.openImages(ctx, req.Console, "test", dir, append(fitting, data.TestSet())...)
		if errors.Is(err, data.ErrNoTestSet) {
			req.Printf("%v, so all its images are scored", err)
			images, skipped, err = k.eval.openImages(ctx, req.Console, "data", dir, fitting...)
		}
		if err != nil {
			return err
		}
		display := job.ScoringProgress(req.Console, score.Unit, int64(images.Len()))
		defer display.Clear()
		score.Skipped = skipped
		score.Totals, score.Confusion, err = c.evaluate(ctx, eng, images,
			train.Compile(req.Engine.Compile()...), train.OnProgress(display.Show))
		return err
	})
	return score, err
}

// Export implements [job.Kind].
func (*Kind) Export(ctx context.Context, req job.Request, eng *kiln.Engine, w io.Writer) error {
	c, err := Load(ctx, eng, req.Network, req.Log)
	if err != nil {
		return err
	}
	image := onnx.Value{Name: "image", DType: kiln.Uint8, Shape: []int{-1, c.Channels, c.Height, c.Width}}
	return onnx.Export(w, eng, c.Probabilities, kiln.Vars(c.model), []onnx.Value{image},
		onnx.OutputNames("probabilities"))
}

// Describe implements [job.Kind].
func (*Kind) Describe(ctx context.Context, w io.Writer, dir string, _ io.Reader) error {
	req := job.Request{
		Console: job.NewConsole(io.Discard, io.Discard), Network: dir, Engine: job.EngineFlags{Device: "cpu"},
	}
	return withClassifier(ctx, &req, func(_ *kiln.Engine, c *Classifier) error {
		fmt.Fprintf(w, "format\timage classifier, %s\n", c.network.Name)
		fmt.Fprintf(w, "input\timage\tu8[batch %d %d %d]\n", c.Channels, c.Height, c.Width)
		fmt.Fprintf(w, "output\tprobabilities\tf32[batch %d]\n", len(c.Classes))
		for i, class := range c.Classes {
			fmt.Fprintf(w, "class\t%d\t%q\n", i, class)
		}
		total, params := 0, kiln.Vars(c.model).Params()
		for name, v := range params.All() {
			fmt.Fprintf(w, "tensor\t%s\t%v%v\n", name, v.DType(), v.Shape())
			total += ir.Shape(v.Shape()).Size()
		}
		fmt.Fprintf(w, "parameters\t%d in %d tensors\n", total, params.Len())
		return nil
	})
}
