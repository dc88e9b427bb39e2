package models

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/nn"
)

// ResNet is the residual network of He, Zhang, Ren and Sun (2015), laid out as torchvision's is.
type ResNet struct {
	Conv1                          *nn.Conv
	BN1                            *nn.BatchNorm
	Layer1, Layer2, Layer3, Layer4 nn.Sequential
	FC                             *nn.Linear // replace it for other classes

	pool nn.Layer
}

// A ResNetOption changes a [ResNet]'s sizes.
type ResNetOption struct{ set func(*resNetConfig) }

type resNetConfig struct {
	channels, width int
	depths          [4]int
	small           bool
}

// InputChannels sets the number of channels in an image. The default is 3.
func InputChannels(n int) ResNetOption { return ResNetOption{func(c *resNetConfig) { c.channels = n }} }

// BaseWidth sets the channels of the first stage; each later one has twice as many. The default is 64.
func BaseWidth(n int) ResNetOption { return ResNetOption{func(c *resNetConfig) { c.width = n }} }

// Depths sets the number of blocks in each stage. With 3, 4, 6 and 3, [NewResNet18] gives a ResNet-34; with 3, 4, 23
// and 3, [NewResNet50] gives a ResNet-101.
func Depths(first, second, third, fourth int) ResNetOption {
	return ResNetOption{func(c *resNetConfig) { c.depths = [4]int{first, second, third, fourth} }}
}

// SmallImages begins with a 3 x 3 convolution and no pooling, which suits images of about 32 x 32.
func SmallImages() ResNetOption { return ResNetOption{func(c *resNetConfig) { c.small = true }} }

// NewResNet18 returns the network of eight basic blocks.
func NewResNet18(classes int, opts ...ResNetOption) *ResNet {
	return newResNet(classes, [4]int{2, 2, 2, 2}, false, opts)
}

// NewResNet50 returns the network of sixteen bottleneck blocks.
func NewResNet50(classes int, opts ...ResNetOption) *ResNet {
	return newResNet(classes, [4]int{3, 4, 6, 3}, true, opts)
}

func newResNet(classes int, blocks [4]int, bottleneck bool, opts []ResNetOption) *ResNet {
	c := resNetConfig{channels: 3, width: 64, depths: blocks}
	for _, opt := range opts {
		if opt.set != nil {
			opt.set(&c)
		}
	}
	r := &ResNet{
		Conv1: heConv(c.channels, c.width, 7, 2), BN1: nn.NewBatchNorm(c.width),
		pool: nn.MaxPool(3, nn.Stride(2), nn.Padding(1)),
	}
	if c.small {
		r.Conv1, r.pool = nn.NewConv2d(c.channels, c.width, 3, nn.Padding(1), nn.NoBias()), nn.Identity
	}
	in := c.width
	for stage, layer := range []*nn.Sequential{&r.Layer1, &r.Layer2, &r.Layer3, &r.Layer4} {
		for i := range c.depths[stage] {
			stride := 1
			if stage > 0 && i == 0 {
				stride = 2
			}
			var b *residualBlock
			b, in = newResidualBlock(in, c.width<<stage, stride, bottleneck)
			*layer = append(*layer, b)
		}
	}
	r.FC = nn.NewLinear(in, classes)
	return r
}

// heConv returns a convolution with no bias whose weights keep the variance of its gradients.
func heConv(in, out, size, stride int) *nn.Conv {
	conv := nn.NewConv2d(in, out, size, nn.Stride(stride), nn.Padding(size/2), nn.NoBias())
	conv.Weight = kiln.NewParam(kiln.Float32, kiln.Normal(0, math.Sqrt(2/float64(out*size*size))), out, in, size, size)
	bridge.ChannelsLast(conv.Weight)
	return conv
}

// Features returns what the last layer classifies: [N, features] for images [N, channels, height, width].
func (r *ResNet) Features(x kiln.Tensor) kiln.Tensor {
	return nn.Sequential{r.Conv1, r.BN1, nn.ReLU, r.pool, r.Layer1, r.Layer2, r.Layer3, r.Layer4}.Forward(x).Mean(2, 3)
}

// Forward implements [nn.Layer].
func (r *ResNet) Forward(x kiln.Tensor) kiln.Tensor { return r.FC.Forward(r.Features(x)) }

// residualBlock has a third convolution only if it is a bottleneck.
type residualBlock struct {
	Conv1      *nn.Conv
	BN1        *nn.BatchNorm
	Conv2      *nn.Conv
	BN2        *nn.BatchNorm
	Conv3      *nn.Conv
	BN3        *nn.BatchNorm
	Downsample nn.Sequential
}

func newResidualBlock(in, width, stride int, bottleneck bool) (b *residualBlock, out int) {
	b, out = &residualBlock{BN1: nn.NewBatchNorm(width), BN2: nn.NewBatchNorm(width)}, width
	if bottleneck {
		out = 4 * width
		b.Conv1, b.Conv2 = heConv(in, width, 1, 1), heConv(width, width, 3, stride)
		b.Conv3, b.BN3 = heConv(width, out, 1, 1), nn.NewBatchNorm(out)
	} else {
		b.Conv1, b.Conv2 = heConv(in, width, 3, stride), heConv(width, width, 3, 1)
	}
	if stride != 1 || in != out {
		b.Downsample = nn.Sequential{heConv(in, out, 1, stride), nn.NewBatchNorm(out)}
	}
	return b, out
}

func (b *residualBlock) Forward(x kiln.Tensor) kiln.Tensor {
	path := nn.Sequential{b.Conv1, b.BN1, nn.ReLU, b.Conv2, b.BN2}
	if b.Conv3 != nil {
		path = append(path, nn.ReLU, b.Conv3, b.BN3)
	}
	return nn.ReLU.Forward(path.Forward(x).Add(b.Downsample.Forward(x)))
}

// String lists the variables.
func (r *ResNet) String() string { return "ResNet:\n" + kiln.Vars(r).String() }
