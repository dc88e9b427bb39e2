// Package textjob is the commands for pretrained text models. Those that run one are a shell over package
// pretrained.
package textjob

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/hub"
	"github.com/kiln/kiln/internal/imagemodel"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/pretrained"
)

// Kind is the [job.Kind].
type Kind struct {
	train   trainFlags
	eval    evalFlags
	predict predictFlags
	export  weightFlags
}

// About implements [job.Kind].
func (*Kind) About() job.About {
	return job.About{Name: "text models", FromHub: true, HelpTexts: helpTexts, Help: map[string]job.Help{
		"train": {Text: "A decoder takes rows of text, or of messages. An encoder takes text and label, or query and " +
			"positive for embeddings. The defaults are 3 epochs of AdamW at rate 2e-5, or 5e-5 for labels, or 3e-4 " +
			"with --lora; and on a GPU bf16.",
			Example: "kiln train --network HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --out run"},
		"eval": {Text: "It scores rows like those that kiln train takes.",
			Example: "kiln eval --network run --data test.jsonl"},
		"export": {Text: "Any adapter is merged into the weights. Unless --out ends in .onnx, it is a folder as " +
			"transformers saves one.", Example: "kiln export run --out merged"},
		"predict": {Text: "Each line has a text, a label and its probability, with tabs between them; or a pair of " +
			"texts and their score. A text with a control character is quoted.",
			Example: "kiln predict --network distilbert/distilbert-base-uncased-finetuned-sst-2-english reviews.txt"},
	}}
}

// Recognizes implements [job.Kind]. A text model is a folder as transformers saves one, or a name on the hub.
func (*Kind) Recognizes(network string, _ []byte) bool {
	_, remote, _ := hub.Resolve(network)
	return remote || textmodel.IsGGUF(network) ||
		job.IsFolder(network) && textmodel.IsModel(network) && !imagemodel.IsModel(network) && !speech.IsModel(network)
}

// Flags implements [job.Kind].
func (k *Kind) Flags(command string) any {
	return map[string]any{"train": &k.train, "eval": &k.eval, "export": &k.export, "predict": &k.predict}[command]
}

// Describe implements [job.Kind].
func (*Kind) Describe(ctx context.Context, w io.Writer, dir string, _ io.Reader) error {
	folder, err := textmodel.Find(ctx, dir, job.NewConsole(io.Discard, io.Discard).Log)
	if err != nil {
		return err
	}
	ck, err := folder.Read(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "format\ttext model, %s\ncontext\t%d tokens\n", ck.Config.Type, ck.Config.Context())
	if ck.Bits() > 0 {
		fmt.Fprintf(w, "quantized\tint%d\n", ck.Bits())
	}
	for i, label := range ck.Config.Labels {
		fmt.Fprintf(w, "class\t%d\t%q\n", i, label)
	}
	model := textmodel.New(ck, ck.Type)
	vars := kiln.Vars(model)
	for name, v := range vars.All() {
		fmt.Fprintf(w, "tensor\t%s\t%v%v\n", name, v.DType(), v.Shape())
	}
	fmt.Fprintf(w, "parameters\t%d in %d tensors\n", model.Size(), vars.Len())
	return vars.Err()
}

// modelFlags are those of the commands that only text models have.
type modelFlags struct {
	Network string          `required:"" placeholder:"MODEL" help:"${text_network}"`
	Engine  job.EngineFlags `embed:""`
	Weights weightFlags     `embed:""`
}

// weightFlags are those of every command that loads a model's weights.
type weightFlags struct {
	Quantize *string `enum:"int8,int4" placeholder:"int8|int4" help:"${text_quantize}"`
}

func (f weightFlags) bits() int { return map[string]int{"int8": 8, "int4": 4}[job.Or(f.Quantize, "")] }

func (f *modelFlags) request(con *job.Console) job.Request {
	return job.Request{Console: con, Network: f.Network, Engine: f.Engine}
}

// withModel opens the engine and the model of a request for the length of a call.
func (f weightFlags) withModel(
	ctx context.Context, req job.Request, use func(*pretrained.Model) error, opts ...pretrained.Option,
) error {
	eng, err := kiln.Open(string(req.Engine.Device), kiln.Logger(req.Log))
	if err != nil {
		return err
	}
	defer eng.Close()
	opts = append(opts, pretrained.Logger(req.Log), pretrained.Compile(req.Engine.Algorithms.Options()...))
	if req.Engine.Precision != nil {
		opts = append(opts, pretrained.Precision(*req.Engine.Precision))
	}
	weights := ""
	if f.Quantize != nil {
		opts = append(opts, pretrained.Quantize(f.bits()))
		weights = ", weights " + *f.Quantize
	}
	model, err := pretrained.Load(ctx, eng, req.Network, opts...)
	if err != nil {
		return err
	}
	defer model.Close()
	if eng.GPU() == nil && os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(gcPercent(eng)))
	}
	req.Printf("device %s (%s), precision %v%s", eng.Device(), eng.Hardware(), model.Precision(), weights)
	return use(model)
}

// gcPercent keeps garbage from growing to the size of the weights, which are in Go's heap but need no scanning.
func gcPercent(eng *kiln.Engine) int {
	const garbage = 24 << 20
	weights, _ := eng.Memory()
	return int(min(max(100*garbage/max(weights, 1), 5), 100))
}

// addOption adds the option for a flag, if that was given.
func addOption[T any](opts *[]pretrained.Option, flag *T, option func(T) pretrained.Option) {
	if flag != nil {
		*opts = append(*opts, option(*flag))
	}
}
