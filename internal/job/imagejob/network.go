package imagejob

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
)

// Network is an architecture, with the recipe that trains it.
type Network struct {
	Name string
	// MaxSide limits the size that is chosen for its images.
	MaxSide int
	// OnGPU is the precision in which it trains there.
	OnGPU kiln.Precision

	base      *trained // whose weights it starts from, or nil
	minSide   int
	build     func(d description) nn.Layer
	optimizer func(vars *kiln.VarSet, s Settings, more ...optim.Option) *optim.Optimizer
	defaults  Settings // with the rate for a batch of that size
	ratePower float64  // of the batch's size, to which the rate is in proportion
}

var networks = []Network{
	{
		Name: "cnn", MaxSide: 64, OnGPU: kiln.TF32, minSide: 4,
		build: func(d description) nn.Layer { return models.NewCNN(d.Channels, d.Height, d.Width, len(d.Classes)) },
		optimizer: func(vars *kiln.VarSet, s Settings, more ...optim.Option) *optim.Optimizer {
			opts := append(more, optim.Betas(s.Momentum, 0.999), optim.WeightDecay(0.05))
			return optim.NewAdamW(vars, s.LearnRate, opts...)
		},
		defaults:  Settings{Epochs: 6, BatchSize: 128, LearnRate: 0.003, Momentum: 0.9},
		ratePower: 0.5,
	},
	resNet("resnet18", models.NewResNet18),
	resNet("resnet50", models.NewResNet50),
}

// smallSide is the longest side of images that a ResNet takes without first shrinking them to a quarter.
const smallSide = 64

func resNet(name string, build func(classes int, opts ...models.ResNetOption) *models.ResNet) Network {
	return Network{
		Name: name, MaxSide: 224, OnGPU: kiln.BF16,
		build: func(d description) nn.Layer {
			opts := []models.ResNetOption{models.InputChannels(d.Channels)}
			if max(d.Height, d.Width) <= smallSide {
				opts = append(opts, models.SmallImages())
			}
			return build(len(d.Classes), opts...)
		},
		optimizer: func(vars *kiln.VarSet, s Settings, more ...optim.Option) *optim.Optimizer {
			opts := append(slices.Clip(more), optim.WeightDecay(5e-4))
			if s.Momentum > 0 {
				opts = append(opts, optim.Momentum(s.Momentum), optim.Nesterov())
			}
			return optim.NewSGD(vars, s.LearnRate, opts...)
		},
		defaults:  Settings{Epochs: 30, BatchSize: 128, LearnRate: 0.1, Momentum: 0.9, Augment: augmentations},
		ratePower: 1,
	}
}

// Lookup returns the network of a name.
func Lookup(name string) (Network, bool) {
	for _, n := range networks {
		if n.Name == name {
			return n, true
		}
	}
	return Network{}, false
}

// Settings are the parts of a recipe that a user may change.
type Settings struct {
	Epochs, BatchSize   int
	LearnRate, Momentum float64
	Augment             []string // some of augmentations, in their order
}

var augmentations = []string{"crop", "flip", "erase"}

// BatchSize returns the batch for a number of images: a smaller one than usual if an epoch would have few steps.
func (n Network) BatchSize(images int) int {
	const fewestSteps, smallest = 16, 8
	return min(n.defaults.BatchSize, max(images/fewestSteps, smallest), images)
}

// Defaults returns the settings for a size of batch. The rate grows with it, up to four times the usual size.
func (n Network) Defaults(batch int) Settings {
	s := n.defaults
	s.LearnRate *= math.Pow(min(float64(batch)/float64(s.BatchSize), 4), n.ratePower)
	s.BatchSize = batch
	return s
}
