package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/optset"
	"github.com/kiln/kiln/internal/textmodel/tuning"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/tokenizer"
	"github.com/kiln/kiln/train"
)

// Example is something to tune on. For a decoder it has Text, or Messages with the loss on the assistant's turns. For
// an encoder it has Text and Label; or, for embeddings, Query and Positive.
type Example struct {
	Text, Label     string
	Messages        []tokenizer.Message
	Query, Positive string
}

// LoRA has [Tune] train an adapter of some rank, and leave the weights as they are.
func LoRA(rank int) Option {
	return option("LoRA", within(rank, 1<<12), func(c *config) { c.rank = rank })
}

// Epochs sets how often [Tune] passes over its examples. The default is 3.
func Epochs(n int) Option {
	return option("Epochs", within(n, 1<<20), func(c *config) { c.epochs = n })
}

// BatchSize sets the rows in a step of [Tune]. The default is 32 or, for a decoder, depends on the device.
func BatchSize(n int) Option {
	return option("BatchSize", optset.Positive(n), func(c *config) { c.batch = n })
}

// LearnRate sets the highest rate of [Tune]. The default is 2e-5, or 5e-5 for labels, or 3e-4 with [LoRA].
func LearnRate(rate float64) Option {
	invalid := optset.Require(rate > 0 && rate <= math.MaxFloat32, "%v is not a positive number", rate)
	return option("LearnRate", invalid, func(c *config) { c.rate = rate })
}

// Tune trains the model that [Load] would load, as kiln train does, and saves it in a folder that must be new or empty.
// Load takes that folder, as does transformers or, for an adapter, PEFT. It returns each epoch's mean loss.
//
// Its options are [LoRA], [Quantize], [Epochs], [BatchSize], [LearnRate], [MaxLength], [Seed], [Precision], [Compile]
// and [Logger]. The precision is by default BF16 on a GPU.
func Tune(
	ctx context.Context, eng *kiln.Engine, name string, examples []Example, dir string, opts ...Option,
) (losses []float64, err error) {
	c, err := parse("Tune", opts,
		"LoRA", "Quantize", "Epochs", "BatchSize", "LearnRate", "MaxLength", "Seed", "Precision", "Compile", "Logger")
	switch held, _ := os.ReadDir(dir); {
	case err != nil:
		return nil, err
	case eng == nil:
		return nil, errors.New("the engine is nil")
	case len(examples) == 0:
		return nil, inputf("there are no examples")
	case len(held) > 0:
		return nil, inputf("%s is not empty", dir)
	}
	settings := tuning.Settings{Network: name, Rank: c.rank, MaxLength: c.maxLength, Bits: c.bits, Log: c.log}
	t, err := tuning.New(ctx, settings, rowsOf(examples), nil)
	if err != nil {
		return nil, err
	}
	weights := atomicfile.File{
		Path: filepath.Join(dir, t.File), Fill: func(w io.Writer) error { return eng.Save(w, t.Trained) },
	}
	if err := cmp.Or(os.MkdirAll(dir, 0o777), atomicfile.Check(weights.Path)); err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, eng.Release(t.Weights())) }()
	reports, err := c.fit(ctx, eng, t)
	for _, epoch := range reports {
		losses = append(losses, epoch.Training.Loss())
	}
	if err != nil {
		return losses, err
	}
	var files []atomicfile.File
	for name, contents := range t.Companions {
		if contents != nil {
			files = append(files, atomicfile.Bytes(filepath.Join(dir, name), contents))
		}
	}
	return losses, atomicfile.ReplaceInFolders(append(files, weights)...)
}

func (c config) fit(ctx context.Context, eng *kiln.Engine, t *tuning.Tuning) ([]train.Report, error) {
	precision := kiln.FP32
	if gpu := eng.GPU(); gpu != nil && gpu.Device().Major >= 8 {
		precision = kiln.BF16
	}
	batch, epochs := cmp.Or(c.batch, t.Data.UsualBatch(eng)), cmp.Or(c.epochs, tuning.Epochs)
	steps := epochs * ((t.Data.Len()-1)/batch + 1)
	schedule := []optim.Option{
		optim.WithSchedule(optim.WarmUp(max(steps/10, 1))), optim.WithSchedule(optim.Cosine(steps, 0)),
	}
	return t.Fit(ctx, eng, batch, 1, cmp.Or(c.rate, t.UsualRate()), schedule,
		train.Epochs(epochs), train.Seed(*cmp.Or(c.seed, new(uint64))), train.Logger(c.log),
		train.Compile(kiln.WithPrecision(*cmp.Or(c.precision, &precision))), train.Compile(c.engine.Compile...))
}

func rowsOf(examples []Example) []tuning.Row {
	given := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	rows := make([]tuning.Row, len(examples))
	for i, e := range examples {
		rows[i] = tuning.Row{
			Text: given(e.Text), Label: (*tuning.Label)(given(e.Label)), Messages: e.Messages,
			Query: given(e.Query), Positive: given(e.Positive), Place: fmt.Sprint("example ", i+1),
		}
	}
	return rows
}
