// Package imagemodel reads pretrained image classifiers: the ResNets and vision transformers (ViTs) of timm and of
// transformers, with the preprocessing that each was scored with.
package imagemodel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
)

// Architecture is a network's layers, apart from what its images and classes decide. It has one of the two.
type Architecture struct {
	ResNet *resNetSizes `json:"resnet,omitempty"`
	ViT    *vitSizes    `json:"vit,omitempty"`
}

type resNetSizes struct {
	Depths     []int `json:"depths"`
	Width      int   `json:"width"` // of the first stage
	Bottleneck bool  `json:"bottleneck"`
}

type vitSizes struct {
	Patch   int     `json:"patch"`
	Width   int     `json:"width"`
	Depth   int     `json:"depth"`
	Heads   int     `json:"heads"`
	Hidden  int     `json:"hidden"` // the width inside a block's feed-forward part
	Epsilon float64 `json:"epsilon"`
	Fused   bool    `json:"fused_qkv"` // one matrix gives the queries, keys and values
	Bias    bool    `json:"qkv_bias"`
	Tanh    bool    `json:"gelu_tanh,omitempty"` // GELU is approximated
}

const maxDepth, maxWidth = 256, 1 << 15

func within(limit int, sizes ...int) bool {
	return slices.Min(sizes) >= 1 && slices.Max(sizes) <= limit
}

// Check reports why the network cannot be built for images of a shape.
func (a *Architecture) Check(s imagefile.Shape) error {
	switch r, v := a.ResNet, a.ViT; {
	case (r == nil) == (v == nil):
		return errors.New("the architecture must be either a ResNet or a ViT")
	case r != nil && (len(r.Depths) != 4 || !within(maxDepth, r.Depths...) || !within(maxWidth, r.Width)):
		return fmt.Errorf("a ResNet of width %d with the depths %v is not supported: it needs four stages of 1 to %d "+
			"blocks, and a width of 1 to %d", r.Width, r.Depths, maxDepth, maxWidth)
	case r != nil:
	case !within(maxDepth, v.Depth) || !within(maxWidth, v.Width, v.Hidden):
		return fmt.Errorf("a ViT of depth %d and widths %d and %d is not supported: the limits are %d and %d",
			v.Depth, v.Width, v.Hidden, maxDepth, maxWidth)
	case v.Heads < 1 || v.Width%v.Heads != 0:
		return fmt.Errorf("a width of %d cannot be split among %d heads", v.Width, v.Heads)
	case !within(min(s.Height, s.Width), v.Patch):
		return fmt.Errorf("images of %d x %d cannot be cut into patches of %d", s.Height, s.Width, v.Patch)
	case v.Epsilon <= 0:
		return fmt.Errorf("the norms' epsilon is %v, and must be positive", v.Epsilon)
	}
	return nil
}

// New returns the network, whose variables have timm's names. Its last two are the head's.
func (a *Architecture) New(s imagefile.Shape, classes int) nn.Layer {
	if a.ViT != nil {
		return newViT(*a.ViT, s, classes)
	}
	build, d := models.NewResNet18, a.ResNet.Depths
	if a.ResNet.Bottleneck {
		build = models.NewResNet50
	}
	return build(classes,
		models.InputChannels(s.Channels), models.BaseWidth(a.ResNet.Width), models.Depths(d[0], d[1], d[2], d[3]))
}
