package nn_test

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

func noBias(c *oracleCase) options { return flagged(c, "bias", true, nn.NoBias()) }

func epsilon(c *oracleCase) options { return valued(c, "eps", nn.Epsilon) }

func window(c *oracleCase) options {
	return slices.Concat(listed(c, "kernel_size", nn.Kernel), listed(c, "stride", nn.Stride),
		listed(c, "padding", nn.Padding), listed(c, "dilation", nn.Dilation))
}

func padMode(c *oracleCase, name, plain string) options {
	return chosen(c, name, plain, map[string]options{
		plain: nil, "reflect": {nn.PadReflect()}, "replicate": {nn.PadReplicate()}, "circular": {nn.PadCircular()},
	})
}

func convolution(newConv func(in, out, size int, opts ...nn.Option) *nn.Conv) func(*oracleCase) nn.Layer {
	return func(c *oracleCase) nn.Layer {
		opts := slices.Concat(window(c), noBias(c), valued(c, "groups", nn.Groups),
			listed(c, "output_padding", nn.OutputPadding),
			padMode(c, "padding_mode", "zeros"),
			chosen(c, "padding", "valid", map[string]options{"valid": nil, "same": {nn.SamePadding()}}))
		return newConv(option(c, "in_channels", 0), option(c, "out_channels", 0), 0, opts...)
	}
}

func pooling[L nn.Layer](pool func(size int, opts ...nn.Option) L) func(*oracleCase) nn.Layer {
	return func(c *oracleCase) nn.Layer {
		return pool(0, slices.Concat(window(c), flagged(c, "ceil_mode", false, nn.CeilMode()),
			flagged(c, "count_include_pad", true, nn.ExcludePadding()))...)
	}
}

func lastAxes(c *oracleCase) options {
	return slices.Concat(listed(c, "normalized_shape", nn.Over), epsilon(c), noBias(c),
		flagged(c, "elementwise_affine", true, nn.NoAffine()))
}

// layerOps are PyTorch's modules of one input and one output.
func layerOps() map[string]oracleOp {
	layers := map[string]func(c *oracleCase) nn.Layer{
		"Linear": func(c *oracleCase) nn.Layer {
			return nn.NewLinear(option(c, "in_features", 0), option(c, "out_features", 0), noBias(c)...)
		},
		"Embedding": func(c *oracleCase) nn.Layer {
			return nn.NewEmbedding(option(c, "num_embeddings", 0), option(c, "embedding_dim", 0),
				valued(c, "padding_idx", nn.PaddingIndex)...)
		},
		"Conv1d": convolution(nn.NewConv1d), "ConvTranspose1d": convolution(nn.NewConvTranspose1d),
		"Conv2d": convolution(nn.NewConv2d), "ConvTranspose2d": convolution(nn.NewConvTranspose2d),
		"Conv3d": convolution(nn.NewConv3d), "ConvTranspose3d": convolution(nn.NewConvTranspose3d),

		"Hardtanh": func(c *oracleCase) nn.Layer {
			return nn.Hardtanh{Min: option(c, "min_val", 0.0), Max: option(c, "max_val", 0.0)}
		},
		"LeakyReLU": func(c *oracleCase) nn.Layer { return nn.LeakyReLU(option(c, "negative_slope", 0.01)) },
		"ELU":       func(c *oracleCase) nn.Layer { return nn.ELU(option(c, "alpha", 1.0)) },
		"PReLU":     func(c *oracleCase) nn.Layer { return nn.NewPReLU(option(c, "num_parameters", 1)) },
		"GELU": func(c *oracleCase) nn.Layer {
			return chosen(c, "approximate", "none", map[string]nn.Activation{"none": nn.GELU, "tanh": nn.GELUTanh})
		},
		"Softplus": func(c *oracleCase) nn.Layer {
			return nn.Softplus{Beta: option(c, "beta", 0.0), Threshold: option(c, "threshold", 0.0)}
		},
		"Softmax":    func(c *oracleCase) nn.Layer { return nn.Softmax(option(c, "dim", 1)) },
		"LogSoftmax": func(c *oracleCase) nn.Layer { return nn.LogSoftmax(option(c, "dim", 1)) },

		"LayerNorm": func(c *oracleCase) nn.Layer { return nn.NewLayerNorm(0, lastAxes(c)...) },
		"RMSNorm":   func(c *oracleCase) nn.Layer { return nn.NewRMSNorm(0, lastAxes(c)...) },
		"GroupNorm": func(c *oracleCase) nn.Layer {
			opts := slices.Concat(epsilon(c), flagged(c, "affine", true, nn.NoAffine()))
			return nn.NewGroupNorm(option(c, "num_groups", 0), option(c, "num_channels", 0), opts...)
		},
		"LocalResponseNorm": func(c *oracleCase) nn.Layer {
			return nn.LocalResponseNorm(option(c, "size", 0), option(c, "alpha", 1e-4), option(c, "beta", 0.75),
				option(c, "k", 1.0))
		},

		"functional.pad": func(c *oracleCase) nn.Layer {
			return nn.Pad(list[int](c, "pad"),
				slices.Concat(padMode(c, "mode", "constant"), valued(c, "value", nn.PadValue))...)
		},
		"functional.interpolate": func(c *oracleCase) nn.Layer {
			linear := options{nn.Interpolate()}
			return nn.Upsample(slices.Concat(
				chosen(c, "mode", "nearest", map[string]options{
					"nearest": nil, "linear": linear, "bilinear": linear, "trilinear": linear,
				}),
				listed(c, "size", nn.OutputSize), listed(c, "scale_factor", nn.ScaleFactor),
				flagged(c, "align_corners", false, nn.AlignCorners()))...)
		},
	}
	for name, a := range map[string]nn.Activation{
		"ReLU": nn.ReLU, "ReLU6": nn.ReLU6, "Tanh": nn.Tanh, "Sigmoid": nn.Sigmoid, "SiLU": nn.SiLU,
	} {
		layers[name] = func(*oracleCase) nn.Layer { return a }
	}
	for name, layer := range map[string]func(c *oracleCase) nn.Layer{
		"MaxPool":         pooling(nn.MaxPool),
		"AvgPool":         pooling(nn.AvgPool),
		"AdaptiveMaxPool": func(c *oracleCase) nn.Layer { return nn.AdaptiveMaxPool(list[int](c, "output_size")...) },
		"AdaptiveAvgPool": func(c *oracleCase) nn.Layer { return nn.AdaptiveAvgPool(list[int](c, "output_size")...) },
		"BatchNorm": func(c *oracleCase) nn.Layer {
			opts := slices.Concat(epsilon(c), valued(c, "momentum", nn.Momentum),
				flagged(c, "affine", true, nn.NoAffine()))
			return nn.NewBatchNorm(option(c, "num_features", 0), opts...)
		},
	} {
		for axes := 1; axes <= 3; axes++ {
			layers[fmt.Sprint(name, axes, "d")] = layer
		}
	}

	ops := map[string]oracleOp{}
	for name, newLayer := range layers {
		ops["nn."+name] = func(c *oracleCase) func() tensors {
			layer := newLayer(c)
			c.model = layer
			return func() tensors { return tensors{layer.Forward(c.in(0))} }
		}
	}
	return ops
}

func recurrentOps() map[string]oracleOp {
	op := func(newRecurrent func(in, hidden int, opts ...nn.Option) *nn.Recurrent) oracleOp {
		return func(c *oracleCase) func() tensors {
			r := newRecurrent(option(c, "input_size", 0), option(c, "hidden_size", 0), slices.Concat(
				valued(c, "num_layers", nn.Layers), valued(c, "proj_size", nn.Projection), noBias(c),
				flagged(c, "batch_first", false, nn.BatchFirst()),
				flagged(c, "bidirectional", false, nn.Bidirectional()),
				chosen(c, "nonlinearity", "tanh", map[string]options{
					"tanh": nil, "relu": {nn.Nonlinearity(nn.ReLU)},
				}))...)
			c.model = r
			return func() tensors {
				y, last := r.Run(c.in(0), nn.RecurrentState{H: c.in("h_0"), C: c.in("c_0")}, c.in("lengths"))
				return slices.DeleteFunc(tensors{y, last.H, last.C}, kiln.Tensor.IsZero)
			}
		}
	}
	return map[string]oracleOp{"nn.RNN": op(nn.NewRNN), "nn.GRU": op(nn.NewGRU), "nn.LSTM": op(nn.NewLSTM)}
}
