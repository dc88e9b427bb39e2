package models

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// NewCNN returns a small network for images [N, channels, height, width]: two convolutions of 32 and 64 channels,
// each followed by pooling, and a hidden layer of 128.
func NewCNN(channels, height, width, classes int) nn.Sequential {
	return nn.Sequential{
		nn.NewConv2d(channels, 32, 3, nn.Padding(1)), nn.ReLU, nn.MaxPool(2),
		nn.NewConv2d(32, 64, 3, nn.Padding(1)), nn.ReLU, nn.MaxPool(2),
		nn.Flatten{}, nn.NewLinear(64*(height/4)*(width/4), 128), nn.ReLU, nn.NewLinear(128, classes),
	}
}

// NewC3D returns a network for video [N, widths[0], frames, height, width]. Each further width is a convolution with
// batch norm, followed by pooling that halves all three axes.
func NewC3D(classes int, widths ...int) nn.Sequential {
	var layers nn.Sequential
	last := 0
	for i, width := range widths {
		if i > 0 {
			layers = append(layers, nn.NewConv3d(last, width, 3, nn.Padding(1), nn.NoBias()), nn.NewBatchNorm(width),
				nn.ReLU, nn.MaxPool(2))
		}
		last = width
	}
	average := nn.Func(func(x kiln.Tensor) kiln.Tensor { return x.Mean(2, 3, 4) })
	return append(layers, average, nn.Flatten{}, nn.NewLinear(last, classes))
}
