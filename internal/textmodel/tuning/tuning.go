// Package tuning trains and scores text models, for package pretrained and for the commands.
package tuning

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// The defaults that do not depend on the model.
const (
	Epochs   = 3
	Momentum = 0.9
)

// Settings say what is tuned. A rank of 0 is all the weights, and a length of 0 the usual one. With bits, the weights
// are quantized as they are loaded.
type Settings struct {
	Network               string
	Rank, MaxLength, Bits int
	Log                   *slog.Logger
}

// Tuning is a model and its data.
type Tuning struct {
	Data, Held *Dataset     // the second is only scored, and may be nil
	Trained    *kiln.VarSet // under their names in the file
	File       string
	Companions map[string][]byte // as from [textmodel.Checkpoint.Companions]

	*encoding
	rank  int
	model *textmodel.Model
}

// New reads a model's settings, gives an encoder the head that the rows call for, and encodes them.
func New(ctx context.Context, s Settings, rows, held []Row) (*Tuning, error) {
	e, err := newEncoding(ctx, s, rows[0])
	if err != nil {
		return nil, err
	} else if e.ck.Adapted() {
		return nil, fmt.Errorf("%s is an adapter; to tune it further, merge it with its base first: "+
			"kiln export %[1]s --out DIR", s.Network)
	} else if e.ck.Bits() > 0 && s.Rank == 0 {
		return nil, errors.New("quantized weights cannot be tuned: train an adapter over them, with --lora")
	}
	var labels []string
	if e.objective == classes {
		labels, err = e.labelsOf(slices.Concat(rows, held))
	}
	if err == nil && !e.ck.Config.Decoder() {
		announceHead(s.Log, e.ck.Config.Labels, labels)
		err = e.ck.SetHead(labels)
	}
	t := &Tuning{encoding: e, rank: s.Rank}
	if err == nil {
		t.Data, err = e.encode(ctx, s.Log, rows)
	}
	if err == nil && held != nil {
		t.Held, err = e.encode(ctx, s.Log, held)
	}
	if err != nil {
		return nil, err
	}
	return t, t.build(ctx)
}

func announceHead(log *slog.Logger, old, labels []string) {
	switch list := fmt.Sprintf("%d labels: %.300s", len(labels), strings.Trim(fmt.Sprintf("%q", labels), "[]")); {
	case labels == nil && old != nil:
		log.Warn("pairs tune the model's embeddings, so its head is left out")
	case labels == nil:
	case slices.Equal(old, labels):
		log.Info("the model keeps its head, of " + list)
	case old == nil:
		log.Info("the model gets a head of " + list)
	default:
		log.Warn("the model's head lacks some of the rows' labels, so it gets a new one, of " + list)
	}
}

// build makes the model, in which the weights that are trained are Float32, and says which files are saved.
func (t *Tuning) build(ctx context.Context) (err error) {
	t.ck.Rename()
	t.model = textmodel.New(t.ck, func(name string) kiln.DType {
		if t.rank > 0 && !t.ck.InHead(name) {
			return t.ck.Type(name)
		}
		return kiln.Float32
	})
	t.Trained, t.File = t.model.Weights(), textmodel.WeightsFile
	t.Companions, err = t.ck.Companions(ctx, false)
	if err != nil || t.rank == 0 {
		return err
	}
	if t.objective != nextToken {
		t.Companions[textmodel.HeadFile] = t.Companions[textmodel.ConfigFile]
	}
	t.Companions[textmodel.ConfigFile], t.Companions[t.File], t.File = nil, nil, textmodel.AdapterFile
	delete(t.Companions, t.File)
	t.Trained, t.Companions[textmodel.AdapterConfigFile], err = t.model.AddAdapters(t.ck, t.rank)
	if err == nil {
		t.Companions[textmodel.BaseFile], err = t.ck.BaseRecord(ctx)
	}
	return err
}

// Digest covers the model that is tuned, with all its weights.
func (t *Tuning) Digest() (string, error) {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(t.Companions)) {
		if name != textmodel.AdapterConfigFile && name != textmodel.BaseFile { // which depend on where the model is
			hash.Write(t.Companions[name])
		}
	}
	err := t.ck.WriteWeights(hash)
	return checkpoint.Digest(hash), err
}

// HasWeightsIn reports whether a folder is that of the model which is tuned.
func (t *Tuning) HasWeightsIn(dir string) bool { return t.ck.HasWeightsIn(dir) }

// MaxLength returns the most tokens in a text.
func (t *Tuning) MaxLength() int { return t.length }

// UsualRate returns the default learning rate.
func (t *Tuning) UsualRate() float64 {
	switch {
	case t.rank > 0:
		return 3e-4
	case t.objective == classes:
		return 5e-5
	}
	return 2e-5
}

// Fit loads the model on a worker's engine, and trains it on so many rows at a time, which some workers share.
func (t *Tuning) Fit(
	ctx context.Context, eng *kiln.Engine, batch, sharing int, rate float64, opts []optim.Option,
	loop ...train.Option,
) ([]train.Report, error) {
	if t.objective == pairs && batch < 2*sharing {
		return nil, errors.New("a worker's batch needs two pairs or more, since they are each other's negatives")
	}
	if err := t.ck.LoadModel(ctx, eng, t.model, t.ck.Stored(t.model)); err != nil {
		return nil, err
	}
	if t.Held != nil {
		loop = append(loop, train.Validate(t.Held.batches(batch, false, sharing > 1)))
	}
	opt := optim.NewAdamW(t.Trained, rate, append(opts, optim.WeightDecay(0), optim.ClipNorm(1))...)
	task := train.Task{Model: t.Trained, Loss: t.loss(t.model), Optimizer: opt, BeforeUpdate: opt.Weigh}
	defer func() { _ = eng.Release(opt.State()) }() // an engine that fails here fails its next call too
	return train.Fit(ctx, eng, task, t.Data.batches(batch, true, sharing > 1), loop...)
}

// Weights returns all the model's variables, trained or not.
func (t *Tuning) Weights() *kiln.VarSet { return kiln.Vars(t.model) }

// NewTestSet encodes rows for a model as it is.
func NewTestSet(ctx context.Context, s Settings, rows []Row) (*Dataset, error) {
	e, err := newEncoding(ctx, s, rows[0])
	if err != nil {
		return nil, err
	}
	if e.objective == classes && len(e.ck.Config.Labels) < 2 {
		return nil, fmt.Errorf("%s has no head that classifies texts; to score embeddings, a row needs a query and "+
			"a positive", s.Network)
	}
	return e.encode(ctx, s.Log, rows)
}

// Evaluate loads the model of a test set, and scores it.
func (d *Dataset) Evaluate(ctx context.Context, eng *kiln.Engine, opts ...train.Option) (train.Totals, error) {
	model := textmodel.New(d.ck, d.ck.Type)
	if err := d.ck.LoadModel(ctx, eng, model, kiln.Vars(model)); err != nil {
		return train.Totals{}, err
	}
	return train.Evaluate(ctx, eng, d.loss(model), d.batches(d.UsualBatch(eng), false, false), opts...)
}
