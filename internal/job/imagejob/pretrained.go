package imagejob

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/hub"
	"github.com/kiln/kiln/internal/imagemodel"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/optim"
)

// trained is a classifier in its files: a run's, or a pretrained model's.
type trained struct {
	description
	noClasses error // why it serves only to be tuned
	// load sets some or all of the variables of a network that is built as described.
	load        func(*kiln.Engine, *kiln.VarSet) error
	readWeights func(read func(io.Reader) error) error
}

// openTrained reads a run's folder, a pretrained model's, or a name on the hub.
func openTrained(ctx context.Context, network string, log *slog.Logger) (*trained, error) {
	_, remote, _ := hub.Resolve(network)
	if !remote && (job.Exists(filepath.Join(network, descriptionFile)) || !imagemodel.IsModel(network)) {
		return openRun(network)
	}
	m, err := imagemodel.Open(ctx, network, log)
	if err != nil {
		return nil, err
	}
	d := description{
		Version: version, Network: m.Name, Channels: m.Shape.Channels, Height: m.Shape.Height, Width: m.Shape.Width,
		Mean: m.Mean, Deviation: m.Deviation, Classes: m.Classes, Resize: m.Shape.Resize, Architecture: &m.Architecture,
	}
	return &trained{d, m.NoClasses, m.Load, m.ReadWeights}, nil
}

// Load reads a run's folder or a pretrained model, and puts its weights on an engine.
func Load(ctx context.Context, eng *kiln.Engine, network string, log *slog.Logger) (*Classifier, error) {
	t, err := openTrained(ctx, network, log)
	if err != nil {
		return nil, err
	}
	if t.noClasses != nil {
		return nil, fmt.Errorf("%s: %w; kiln train gives it a new head", network, t.noClasses)
	}
	n, _ := t.network()
	c := &Classifier{t.description, n, n.build(t.description)}
	return c, t.load(eng, kiln.Vars(c.model))
}

// openBase opens the --network of a run that tunes it, for images of a side, or of its own size if that is 0.
func openBase(ctx context.Context, run *job.Run, side int) (*trained, error) {
	if err := run.CheckOutIsNotBase(); err != nil {
		return nil, err
	}
	t, err := openTrained(ctx, run.Network, run.Log)
	if err != nil || side == 0 || [2]int{t.Height, t.Width} == [2]int{side, side} {
		return t, err
	}
	sameStem := (side <= smallSide) == (max(t.Height, t.Width) <= smallSide)
	if a := t.Architecture; a != nil && a.ViT != nil || a == nil && (t.Network == "cnn" || !sameStem) {
		return nil, job.Usagef("--image-size cannot be %d: the weights of %s are for images of %d x %d",
			side, run.Network, t.Height, t.Width)
	}
	r := &t.Resize // which goes on keeping the same share of each image
	r.Shorter, r.Height, r.Width = r.Shorter*side/t.Height, r.Height*side/t.Height, r.Width*side/t.Width
	t.Height, t.Width = side, side
	return t, nil
}

// headOf returns the test for the last layer's weight and bias, which are every network's last two variables.
func headOf(vars *kiln.VarSet) func(string, *kiln.Var) bool {
	return func(_ string, v *kiln.Var) bool { return v == vars.At(vars.Len()-2) || v == vars.At(vars.Len()-1) }
}

// tuning returns the network with the recipe that fine-tunes it.
func (t *trained) tuning() Network {
	n, _ := t.network()
	// A small batch means a small set and few steps, too few for a convolutional network at any lower rate.
	n.base, n.MaxSide, n.ratePower = t, max(t.Height, t.Width), 0
	n.defaults = Settings{Epochs: 5, BatchSize: 32, LearnRate: 1e-3, Momentum: 0.9, Augment: []string{"crop", "flip"}}
	headFactor := 4.0 // how many times as fast the head learns as the layers before it
	if t.Architecture != nil && t.Architecture.ViT != nil {
		n.defaults.LearnRate, n.ratePower, headFactor = 1e-4, 0.5, 20
	}
	n.optimizer = func(vars *kiln.VarSet, s Settings, more ...optim.Option) *optim.Optimizer {
		// A ResNet's stem finds edges and colours, which suit any photos, and its gradient is the costliest.
		tuned := vars.Filter(func(name string, _ *kiln.Var) bool {
			return !strings.HasPrefix(name, "conv1.") && !strings.HasPrefix(name, "bn1.")
		})
		return optim.NewAdamW(tuned, s.LearnRate, append(more, optim.Betas(s.Momentum, 0.999), optim.WeightDecay(0.01),
			optim.ClipNorm(1), optim.Group(headOf(vars), optim.RateFactor(headFactor)))...)
	}
	return n
}

// keepsHead reports whether the classes are its own, in any order.
func (t *trained) keepsHead(classes []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(t.Classes)), slices.Sorted(slices.Values(classes)))
}

// start gives a classifier its first weights. A new head is zeros, so that its first errors do not upset the rest.
func (t *trained) start(eng *kiln.Engine, c *Classifier) error {
	vars := kiln.Vars(c.model)
	isHead, kept := headOf(vars), t.keepsHead(c.Classes)
	err := t.load(eng, vars.Filter(func(name string, v *kiln.Var) bool { return kept || !isHead(name, v) }))
	if err != nil {
		return err
	}
	rows := map[string]int{}
	for row, class := range t.Classes {
		rows[class] = row
	}
	for _, v := range vars.Filter(isHead).All() {
		stored, err := eng.Get(v)
		if err != nil {
			return err
		}
		old, err := kiln.Data[float32](stored)
		if err != nil {
			return err
		}
		values, width := make([]float32, len(old)), len(old)/len(c.Classes)
		for i, class := range c.Classes {
			if kept {
				copy(values[i*width:][:width], old[rows[class]*width:])
			}
		}
		if err := eng.Set(v, kiln.NewArray(values, v.Shape()...)); err != nil {
			return err
		}
	}
	return nil
}

// input returns its entry in a run's identity.
func (t *trained) input() (job.Input, error) {
	hash := sha256.New()
	err := t.readWeights(func(r io.Reader) error {
		if _, err := io.Copy(hash, r); err != nil {
			return err
		}
		return json.NewEncoder(hash).Encode(t.description)
	})
	value := map[string]any{"digest": checkpoint.Digest(hash)}
	return job.Input{Name: "the --network", Causes: []string{"--image-size"}, Value: value}, err
}
