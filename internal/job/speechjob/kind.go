// Package speechjob is the job of training and using speech recognisers, and the command transcribe.
package speechjob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/onnx"
)

// builtIn is the --network of a new model.
const builtIn = "conformer"

// Kind is the [job.Kind].
type Kind struct {
	train trainFlags
	eval  evalFlags
}

// About implements [job.Kind].
func (*Kind) About() job.About {
	about := job.About{Name: "speech models", Networks: []string{builtIn}, HelpTexts: helpTexts}
	about.Help = map[string]job.Help{
		"train": {Text: "A new Conformer spells the characters of the transcripts, and its size and schedule follow " +
			"the amount of data. --batch-size counts utterances of the mean length. A run's folder, or a " +
			"wav2vec2 or a Whisper such as openai/whisper-tiny, is tuned.",
			Example: "kiln train --network conformer --data data/train --cv data/cv --out run"},
		"eval": {Text: "It transcribes a Kaldi folder or a manifest, and gives the word and character error rates.",
			Example: "kiln eval --network run --data data/test"},
		"export": {Text: `The inputs are "audio", samples from -1 to 1 in blocks of one frame's stride, and ` +
			`"lengths", in samples. The columns of "log_probabilities" are the classes that kiln info lists.`,
			Example: "kiln export run --out recognizer.onnx"},
		"predict": {Text: "Use kiln transcribe."},
	}
	return about
}

// Recognizes implements [job.Kind].
func (*Kind) Recognizes(network string, _ []byte) bool { return speech.IsModel(network) }

// OwnsHubName implements [job.HubAsker].
func (*Kind) OwnsHubName(ctx context.Context, name string) (bool, error) {
	return speech.IsOnHub(ctx, name)
}

// Flags implements [job.Kind].
func (k *Kind) Flags(command string) any {
	return map[string]any{"train": &k.train, "eval": &k.eval, "export": &struct{}{}}[command]
}

// Export implements [job.Kind]. The samples come in blocks, since the number of frames must be a multiple of an axis.
func (*Kind) Export(ctx context.Context, req job.Request, eng *kiln.Engine, w io.Writer) error {
	m, err := speech.Open(ctx, req.Network, req.Log)
	if err != nil {
		return err
	}
	net, isCTC := m.Network.(*speech.CTC)
	if !isCTC {
		return errors.New("of the models of speech, only those with CTC can be exported")
	}
	if err := m.Load(ctx, eng); err != nil {
		return err
	}
	pass := func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		samples, lengths := in[0].Flatten(1, 2), in[1].Cast(kiln.Int32)
		heard := g.Arange(kiln.Int32, samples.Dim(1)).Less(lengths.Unsqueeze(1))
		scores, steps := net.LogProbabilities(kiln.Where(heard, samples, 0), lengths)
		return []kiln.Tensor{scores, steps.Cast(kiln.Int64)}
	}
	inputs := []onnx.Value{
		{Name: "audio", DType: kiln.Float32, Shape: []int{-1, -2, m.Stride()}},
		{Name: "lengths", DType: kiln.Int64, Shape: []int{-1}},
	}
	return onnx.Export(w, eng, pass, m.Vars(), inputs, onnx.OutputNames("log_probabilities", "frames"),
		onnx.DynamicAxis(-2, "blocks", 0))
}

// Describe implements [job.Kind].
func (*Kind) Describe(ctx context.Context, w io.Writer, dir string, _ io.Reader) error {
	m, err := speech.Open(ctx, dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "format\tspeech recogniser, %s\naudio\t%d Hz, %d samples a frame\n", m.Type, m.Rate(), m.Stride())
	if net, isCTC := m.Network.(*speech.CTC); isCTC {
		for class, token := range net.Alphabet.Tokens {
			fmt.Fprintf(w, "class\t%d\t%q\n", class, token)
		}
	}
	for name, v := range m.Vars().All() {
		fmt.Fprintf(w, "tensor\t%s\t%v%v\n", name, v.DType(), v.Shape())
	}
	fmt.Fprintf(w, "parameters\t%d in %d tensors\n", m.Size(), m.Vars().Len())
	return nil
}
