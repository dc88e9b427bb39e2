package demo

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// recipe is a model's size, and how it is trained.
type recipe struct {
	length, width, heads, depth int
	batch, warmUp               int
	rate                        float64
	duration                    time.Duration
	text, sample                int // bytes to read, and to write
}

var (
	small = recipe{
		length: 48, width: 64, heads: 2, depth: 2, batch: 8, warmUp: 20, rate: 6e-3, duration: 25 * time.Second,
		text: 4 << 20, sample: 600,
	}
	large = recipe{
		length: 512, width: 384, heads: 6, depth: 6, batch: 32, warmUp: 100, rate: 1.5e-3, duration: 30 * time.Second,
		text: 64 << 20, sample: 1500,
	}
)

const (
	mostPasses     = 12 // over the text, after which a model only learns it by heart
	reports        = 8
	heldOutBatches = 8
)

// Config is what a run can be given.
type Config struct {
	Source   Source
	Compile  []kiln.CompileOption // for every program
	Seed     uint64
	Duration time.Duration // of training, or 0 for the device's default
	Printf   func(format string, args ...any)
}

// Run trains a model that suits the engine and the amount of text, and returns a sample of what it writes.
func Run(ctx context.Context, eng *kiln.Engine, c Config) (string, error) {
	r := small
	if eng.GPU() != nil {
		r = large
	}
	text, err := c.Source.read(ctx, r.text, func(err error) {
		c.Printf("warning: skipping part of %s: %v", c.Source.Name, err)
	})
	if err != nil {
		return "", err
	}
	c.Printf("text: %d kB in %d files from %s, and %d kB of it held out",
		(len(text.training)+len(text.heldOut)+999)/1000, text.files, c.Source.Name, (len(text.heldOut)+999)/1000)
	if len(text.training) < 1<<20 {
		r = small
	}
	r.duration = cmp.Or(c.Duration, r.duration)
	model := r.newModel()
	c.Printf("model: a transformer of %d blocks, %d wide, that sees %d bytes; training for up to %v",
		r.depth, r.width, r.length, r.duration)
	if err := r.train(ctx, eng, model, text, c); err != nil {
		return "", err
	}
	return r.write(ctx, eng, model, text.prompt(), c)
}

// newModel returns a GPT whose blocks start by passing their input on. With PyTorch's initial values they would drown
// out the bytes, and much of a short run would go on undoing that.
func (r recipe) newModel() *models.GPT {
	model := models.NewGPT(256, r.length, r.width, r.heads, r.depth, nn.Rotary(10000))
	model.Tokens.Weight = kiln.NewParam(kiln.Float32, kiln.Normal(0, max(0.02, 5/float64(r.width))), 256, r.width)
	for _, layer := range model.Blocks[:r.depth] {
		block := layer.(*nn.TransformerBlock)
		for _, last := range []*nn.Linear{block.Proj, block.MLP[len(block.MLP)-1].(*nn.Linear)} {
			last.Weight, last.Bias = kiln.NewParam(kiln.Float32, kiln.Init{}, last.Weight.Shape()...), nil
		}
	}
	return model
}

// windows returns a batch of windows of text, each a byte longer than the model sees. Start picks each among n places.
func (r recipe) windows(text []byte, start func(n int) int) *kiln.Array {
	var batch []byte
	for range r.batch {
		batch = append(batch, text[start(len(text)-r.length):][:r.length+1]...)
	}
	return kiln.NewArray(batch, r.batch, r.length+1)
}

func nextByteLoss(model *models.GPT, windows kiln.Tensor) kiln.Tensor {
	windows = windows.Cast(kiln.Int32)
	return nn.CrossEntropy(model.Forward(windows.Slice(1, 0, -1)).Flatten(0, 1),
		windows.Slice(1, 1, windows.Dim(1)).Flatten(0, 1))
}

// train runs until the time is up. The learning rate follows the clock, so that a slow machine ends its schedule too.
func (r recipe) train(ctx context.Context, eng *kiln.Engine, model *models.GPT, text corpus, c Config) error {
	opt := optim.NewAdamW(kiln.Vars(model), r.rate, optim.Betas(0.9, 0.95), optim.ClipNorm(1),
		optim.WithSchedule(optim.WarmUp(r.warmUp)))
	step := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		g.Assign(opt.Rate(), in[1])
		opt.Minimize(nextByteLoss(model, in[0]))
		return nil
	}, append(slices.Clip(c.Compile), kiln.Training())...)
	defer step.Close()
	score := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{nextByteLoss(model, in[0])}
	}, c.Compile...)
	defer score.Close()

	random := rand.New(rand.NewPCG(c.Seed, 1))
	if err := step.Prepare(ctx, r.windows(text.training, random.IntN), kiln.Scalar(r.rate)); err != nil {
		return err
	}
	var elapsed time.Duration
	steps, done := 0, 0.0
	for report := 1; ; report++ {
		loss, err := r.meanLoss(ctx, score, text.heldOut)
		if err != nil {
			return err
		}
		c.Printf("%5.1f s  step %5d  held-out loss %.3f  (%.2f bits a byte)",
			elapsed.Seconds(), steps, loss, loss/math.Ln2)
		if done >= 1 {
			return nil
		}
		started := time.Now().Add(-elapsed)
		for first := steps; steps == first || done < float64(report)/reports; {
			rate := r.rate * min(1, 0.02+2*(1-done))
			if _, err := step.Run(ctx, r.windows(text.training, random.IntN), kiln.Scalar(rate)); err != nil {
				return err
			}
			steps, elapsed = steps+1, time.Since(started)
			passes := float64(steps) * float64(r.batch*r.length) / float64(len(text.training))
			done = max(elapsed.Seconds()/r.duration.Seconds(), passes/mostPasses)
		}
	}
}

// meanLoss scores windows from all over a text, the same ones each time.
func (r recipe) meanLoss(ctx context.Context, score *kiln.Program, text []byte) (mean float64, err error) {
	random := rand.New(rand.NewPCG(0, 0))
	for range heldOutBatches {
		out, err := score.Run(ctx, r.windows(text, random.IntN))
		if err != nil {
			return 0, err
		}
		loss, err := out[0].Float()
		if err != nil {
			return 0, err
		}
		mean += loss / heldOutBatches
	}
	if math.IsNaN(mean) || math.IsInf(mean, 0) {
		return 0, train.ErrDiverged
	}
	return mean, nil
}

func (r recipe) write(
	ctx context.Context, eng *kiln.Engine, model *models.GPT, prompt []byte, c Config,
) (string, error) {
	opts := slices.Clip(c.Compile)
	if !slices.Contains(opts, kiln.CompileOption(kiln.Deterministic)) {
		opts = append(opts, kiln.Heuristic) // one sample would not repay measuring
	}
	generator := models.NewGenerator(eng, model, []nn.Option{nn.Temperature(0.8), nn.TopP(0.95)}, opts...)
	defer generator.Close()
	var tokens []int32
	for _, b := range prompt {
		tokens = append(tokens, int32(b))
	}
	sample := append([]byte(nil), prompt...)
	for token, err := range generator.Generate(ctx, tokens, c.Seed) {
		if err != nil {
			return "", err
		}
		sample = append(sample, byte(token))
		if len(sample) >= r.sample {
			break
		}
	}
	return strings.TrimPrefix(printable(sample), "}\n\n"), nil
}

// printable drops what is not UTF-8, and the control characters that a terminal would act on.
func printable(text []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, strings.ToValidUTF8(string(text), ""))
}
