package models_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
)

// The counts and names are those of the same networks in PyTorch and torchvision.
func TestVariablesArePyTorchs(t *testing.T) {
	for name, c := range map[string]struct {
		model           nn.Layer
		params, entries int
		sample          string
		shape           []int
	}{
		"mlp": {
			models.NewMLP(nn.Sigmoid, 440, 2048, 2048, 2048, 2048, 2048, 2048, 3000), 28031928, 14, "12.weight",
			[]int{3000, 2048},
		},
		"cnn": {models.NewCNN(1, 28, 28, 10), 421642, 8, "7.weight", []int{128, 3136}},
		"resnet18": {
			models.NewResNet18(10, models.SmallImages()), 11173962, 122,
			"layer2.0.downsample.1.running_var", []int{128},
		},
		"resnet50": {
			models.NewResNet50(1000, models.ResNetOption{}), 25557032, 320, "layer4.2.conv3.weight",
			[]int{2048, 512, 1, 1},
		},
		"c3d":    {models.NewC3D(101, 3, 64, 128, 256), 1137957, 20, "14.weight", []int{101, 256}},
		"tagger": {models.NewTagger(40, 512, 3, 3000), 6876088, 14, "rnn.weight_hh_l2", []int{2048, 512}},
		"gpt2":   {models.NewGPT(50304, 1024, 768, 12, 12), 124475904, 148, "blocks.11.mlp.3.weight", []int{768, 3072}},
	} {
		vars, params := kiln.Vars(c.model), 0
		for _, v := range vars.Params().All() {
			size := 1
			for _, length := range v.Shape() {
				size *= length
			}
			params += size
		}
		if params != c.params || vars.Len() != c.entries {
			t.Errorf("%s has %d parameters and %d variables, want %d and %d",
				name, params, vars.Len(), c.params, c.entries)
		}
		if v := vars.Filter(func(name string, _ *kiln.Var) bool { return name == c.sample }).At(0); v == nil ||
			!slices.Equal(v.Shape(), c.shape) {
			t.Errorf("%s has no %s of shape %v", name, c.sample, c.shape)
		}
	}
}

func TestSmallModelsLearnABatch(t *testing.T) {
	narrow := []models.ResNetOption{models.BaseWidth(4), models.InputChannels(2)}
	for name, c := range map[string]struct {
		model nn.Layer
		input []int
	}{
		"mlp":      {models.NewMLP(nn.Tanh, 5, 16, 3), []int{8, 5}},
		"cnn":      {models.NewCNN(2, 9, 6, 3), []int{8, 2, 9, 6}},
		"resnet18": {models.NewResNet18(3, append(narrow, models.SmallImages())...), []int{8, 2, 9, 9}},
		"resnet50": {models.NewResNet50(3, narrow...), []int{8, 2, 40, 33}},
		"c3d":      {models.NewC3D(3, 2, 8, 16), []int{8, 2, 4, 5, 4}},
		"tagger":   {models.NewTagger(5, 16, 2, 3), []int{2, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opt := optim.NewAdam(kiln.Vars(c.model), 0.01)
			step := enginetest.Open(t, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				loss := nn.CrossEntropy(c.model.Forward(in[0]).Reshape(-1, 3), in[1])
				opt.Minimize(loss)
				return []kiln.Tensor{loss}
			}, kiln.Training())
			var losses []float64
			for len(losses) == 0 || !(losses[len(losses)-1] < losses[0]/4) {
				if len(losses) == 100 {
					t.Fatalf("the loss did not fall to a quarter: %.3f", losses)
				}
				out := enginetest.Call(t, step, enginetest.Random(1, c.input...), enginetest.Indexes(2, 3, 8))
				losses = append(losses, enginetest.Floats(t, out[0])[0])
			}
		})
	}
}
