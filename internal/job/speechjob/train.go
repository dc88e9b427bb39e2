package speechjob

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/speech/wer"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

type trainFlags struct {
	Data     string    `required:"" input:"" placeholder:"DATA" help:"${speech_data}"`
	CV       string    `name:"cv" xor:"cv" input:"" placeholder:"DATA" help:"Utterances that are only scored."`
	Holdout  *int      `min:"1" xor:"cv" placeholder:"N" help:"${speech_holdout}"`
	Size     *string   `enum:"tiny,small,medium,large" placeholder:"SIZE" help:"${speech_size}"`
	Buckets  *int      `min:"1" max:"32" placeholder:"N" help:"${speech_buckets}"`
	Language *string   `placeholder:"CODE" help:"${speech_language}"`
	Reading  dataFlags `embed:""`

	Accumulate int `min:"1" default:"1" placeholder:"N" help:"${accumulate}"`
}

// training is a run, and what it has read.
type training struct {
	*trainFlags
	run              *job.Run
	model            *speech.Model
	utterances, held []*utterance // to train on, and only to score
}

// Train implements [job.Kind]. The rate rises for a tenth of the steps, and falls to nothing along a cosine.
func (k *Kind) Train(ctx context.Context, run *job.Run) (err error) {
	defer job.AdviseOnMemory(&err, "--batch-size and, for a new Conformer, --size"+job.SpreadingFlags)
	t := &training{trainFlags: &k.train, run: run}
	if run.Network != builtIn {
		if err := t.openBase(ctx); err != nil {
			return err
		}
	}
	var sets []*corpus
	for _, path := range slices.DeleteFunc([]string{t.Data, t.CV}, func(path string) bool { return path == "" }) {
		c, err := t.Reading.open(ctx, path)
		if err != nil {
			return err
		}
		defer c.close()
		sets = append(sets, c)
	}
	if err := t.prepare(sets); err != nil {
		return err
	}
	run.SetFiles(textmodel.WeightsFile, slices.Sorted(maps.Keys(t.model.Files)))
	if err := run.Start(ctx, kiln.BF16); err != nil {
		return err
	}
	return t.fit(ctx)
}

func (t *training) openBase(ctx context.Context) (err error) {
	if err := t.run.CheckOutIsNotBase(); err != nil {
		return err
	} else if t.Size != nil {
		return job.Usagef("--size is for --network %s, which is a new model", builtIn)
	}
	t.model, err = speech.Open(ctx, t.run.Network, t.run.Log)
	return err
}

// prepare makes any new model, and labels the utterances that it can be trained on.
func (t *training) prepare(sets []*corpus) (err error) {
	if t.model == nil && len(sets[0].utterances) == 0 {
		return t.Reading.review(t.run.Console, sets[0])
	} else if t.model == nil {
		t.model, err = t.newModel(sets[0].utterances)
		if err != nil {
			return fmt.Errorf("%s: %w", t.Data, err)
		}
	}
	for _, c := range sets {
		c.keep(func(u *utterance) (err error) {
			u.labels, err = t.model.Labels(u.text, u.length(t.model.Rate()))
			return err
		})
		if err := t.Reading.review(t.run.Console, c); err != nil {
			return err
		}
	}
	if len(sets) == 1 {
		return t.holdOut(sets[0].utterances)
	}
	t.utterances, t.held = sets[0].utterances, sets[1].utterances
	return nil
}

func (t *training) newModel(utterances []*utterance) (*speech.Model, error) {
	var d speech.Data
	var rates []int
	for _, u := range utterances {
		d.Texts, d.Longest = append(d.Texts, u.text), max(d.Longest, u.seconds())
		rates = append(rates, u.recording.info.Rate)
	}
	slices.Sort(rates)
	d.Rate = rates[len(rates)/2]
	return speech.NewConformer(job.Settle(t.run, "size", t.Size, speech.SizeFor(totalSeconds(utterances)/3600)), d)
}

// holdOut keeps some utterances for scoring. The seed does not change which.
func (t *training) holdOut(all []*utterance) error {
	const mostHeld = 1000
	count := job.Or(t.Holdout, min(max(len(all)/10, 1), mostHeld))
	t.run.Show("holdout", count)
	if count >= len(all) {
		return fmt.Errorf("%s has %d utterances, and holding %d out leaves none to train on; give --cv, or more data",
			t.Data, len(all), count)
	}
	t.utterances, t.held = job.HoldOut(all, count)
	return nil
}

// layout settles the batches. The default number of buckets depends on the device, so a continued run keeps its own.
func (t *training) layout(recipe speech.Recipe) layout {
	const manyHours = 10
	run, total := t.run, totalSeconds(t.utterances)
	mean, buckets := total/float64(len(t.utterances)), 8
	if earlier, ok := run.Earlier["--buckets"].(float64); ok {
		buckets = int(earlier)
	} else if recipe.EvenCost {
		buckets = 1
	} else if run.FirstEngine().GPU() != nil && total < manyHours*3600 {
		buckets = 2
	}
	batch := job.Settle(run, "batch-size", run.BatchSize, max(int(math.Round(recipe.BatchSeconds/mean)), 1))
	return layout{
		rate: t.model.Rate(), stride: t.model.Stride(), buckets: job.Settle(run, "buckets", t.Buckets, buckets),
		seconds: float64(min(batch, len(t.utterances))) * mean, sharing: run.Workers.Sharing(),
	}
}

// settleLanguage tells a Whisper the language of the data: the one given, or else the commonest that it hears.
func (t *training) settleLanguage(ctx context.Context, listener *transcriber) error {
	const sampled = 9
	earlier, _ := t.run.Earlier["--language"].(string)
	listener.Language = job.Or(t.Language, earlier)
	w, isWhisper := t.model.Network.(*speech.Whisper)
	if err := listener.Check(listener.Options); err != nil || !isWhisper {
		return err
	}
	if listener.Language == "" {
		if err := t.model.Load(ctx, t.run.FirstEngine()); err != nil {
			return err
		}
		votes, best := map[string]int{}, ""
		for _, u := range spread(t.utterances, sampled) {
			heard, err := listener.utterance(ctx, u)
			if err != nil {
				return err
			}
			votes[heard.Language]++
			if best == "" || heard.Language != "" && votes[heard.Language] > votes[best] {
				best = heard.Language
			}
		}
		if best == "" {
			return fmt.Errorf("%s: no speech was heard to tell its language by; give --language", t.Data)
		}
		listener.Language = best
		t.run.Printf("the language is taken to be %s; --language sets another", best)
	}
	return w.TrainIn(job.Settle(t.run, "language", nil, listener.Language))
}

func (t *training) inputs(ctx context.Context) (map[string]job.Input, error) {
	network, err := t.model.Digest(ctx)
	if err != nil {
		return nil, err
	}
	inputs := map[string]job.Input{"network": {
		Name: "the --network", Causes: []string{"--size", "train"}, Value: map[string]any{"digest": network},
	}}
	for key, utterances := range map[string][]*utterance{"train": t.utterances, "cv": t.held} {
		value, err := digest(utterances)
		if err != nil {
			return nil, err
		}
		inputs[key] = job.Input{Name: job.DataNames[key], Causes: []string{"--holdout"}, Value: value}
	}
	return inputs, nil
}

func (t *training) fit(ctx context.Context) error {
	const mostEpochs = 200 // by default
	run, m, recipe := t.run, t.model, t.model.Recipe()
	listener := transcriber{Recognizer: m.Recognizer(run.FirstEngine(), run.Engine.Compile()...), rate: m.Rate()}
	if err := t.settleLanguage(ctx, &listener); err != nil {
		return err
	}
	l := t.layout(recipe)
	source := l.batches(t.utterances, true)
	l.buckets = ceilDiv(l.buckets, 2) // scoring is over too soon to repay as many compiles
	validation := l.batches(t.held, false)
	alone := int(totalSeconds(t.utterances)/l.seconds + 0.5) // steps in an epoch, whatever the workers
	epochs := job.Settle(run, "max-epochs", run.MaxEpochs, max(recipe.Epochs, min(recipe.LeastSteps/alone, mostEpochs)))
	rate := job.Settle(run, "learn-rate", run.LearnRate, recipe.Rate)
	momentum := job.Settle(run, "momentum", run.Momentum, 0.9)
	steps := ceilDiv(source.count()*l.sharing, run.Workers.Count())
	schedule, rateOf := run.CosineSchedule(ctx, epochs, ceilDiv(steps, t.Accumulate))
	inputs, err := t.inputs(ctx)
	if err != nil {
		return err
	}
	run.Printf("train: %s\ncv: %s", describe(t.utterances), describe(t.held))
	run.Printf("%s, with %.2fM parameters, at %d Hz: %s of %s, at a rate of up to %.4g", job.Quoted(run.Network),
		float64(m.Size())/1e6, m.Rate(), job.Counted(epochs, "epochs"), job.Counted(steps, "steps"), rate)
	return run.Fit(ctx, job.Task{
		Model: recipe.Trained, Inputs: inputs, Epochs: epochs, Rate: rateOf,
		Unit: unit, Training: int64(len(t.utterances)), Scoring: int64(len(t.held)),
		Write: func(w io.Writer, eng *kiln.Engine) error { return eng.Save(w, m.Vars()) },
		Loaded: map[dist.Sharding]*kiln.VarSet{
			dist.ShardState: recipe.Trained, dist.ShardWeights: m.Vars().Params(),
		},
		Companions: maps.Clone(m.Files), Reread: job.RereadWeights, Result: run.Out,
		Train: func(eng *kiln.Engine, _ int, loop []train.Option) ([]train.Report, error) {
			if err := m.Load(ctx, eng); err != nil { // a checkpoint's weights then replace these
				return nil, err
			}
			task := taskOf(m, rate, schedule, optim.Betas(momentum, 0.98), optim.Accumulate(t.Accumulate))
			return train.Fit(ctx, eng, task, source,
				append(loop, train.Seed(uint64(run.Seed)), train.Validate(validation))...)
		},
		Transcripts: func() (*report.Transcripts, error) {
			return t.transcripts(context.WithoutCancel(ctx), listener) // an epoch that has ended is recorded whole
		},
	})
}

func taskOf(m *speech.Model, rate float64, opts ...optim.Option) train.Task {
	recipe := m.Recipe()
	isVector := func(_ string, v *kiln.Var) bool { return len(v.Shape()) < 2 }
	opts = append(opts, optim.ClipNorm(1), optim.WeightDecay(recipe.Decay), optim.Group(isVector, optim.WeightDecay(0)))
	opt := optim.NewAdamW(recipe.Trained, rate, opts...)
	return train.Task{Model: recipe.Trained, Loss: m.Loss, Optimizer: opt, BeforeUpdate: opt.Weigh}
}

// transcripts scores some of the cv data. A sharded model is copied to an engine of its own for that.
func (t *training) transcripts(ctx context.Context, listener transcriber) (*report.Transcripts, error) {
	const mostTranscribed = 200
	if t.run.Workers.Sharding() != 0 {
		eng, err := t.run.Unshard(t.model.Vars())
		if err != nil {
			return nil, err
		}
		defer eng.Close()
		listener.Recognizer = t.model.Recognizer(eng, t.run.Engine.Compile()...)
	}
	return listener.score(ctx, t.run.Console, spread(t.held, mostTranscribed), wer.Basic)
}
