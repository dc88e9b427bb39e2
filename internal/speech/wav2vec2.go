package speech

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
)

// wav2vec2 is the model of Baevski and others (2020), with transformers' names. Its statistics over time leave out the
// padding, so a padded row has the scores that it would have alone.
type wav2vec2 struct {
	Convs          []*sampleConv     `kiln:"wav2vec2.feature_extractor.conv_layers"`
	ProjectionNorm *nn.LayerNorm     `kiln:"wav2vec2.feature_projection.layer_norm"`
	Projection     *textmodel.Linear `kiln:"wav2vec2.feature_projection.projection"`
	Positions      *positionConv     `kiln:"wav2vec2.encoder.pos_conv_embed.conv"`
	Norm           *nn.LayerNorm     `kiln:"wav2vec2.encoder.layer_norm"`
	Blocks         []*wav2vec2Block  `kiln:"wav2vec2.encoder.layers"`
	Head           *nn.Linear        `kiln:"lm_head"`

	config wav2vec2Config
}

type sampleConv struct {
	Conv      *nn.Conv
	LayerNorm *nn.LayerNorm // or nil; under the norm "group" it is over time
}

// positionConv is a convolution whose weight is stored as a direction and a length, for each tap.
type positionConv struct {
	Length    *kiln.Var `kiln:"weight_g"`
	Direction *kiln.Var `kiln:"weight_v"`
	Bias      *kiln.Var
}

type wav2vec2Block struct {
	Attention                 *attention
	LayerNorm, FinalLayerNorm *nn.LayerNorm
	Up                        *textmodel.Linear `kiln:"feed_forward.intermediate_dense"`
	Down                      *textmodel.Linear `kiln:"feed_forward.output_dense"`
}

func newWav2vec2(c wav2vec2Config, all *linears) *wav2vec2 {
	norm := func(width int) *nn.LayerNorm { return nn.NewLayerNorm(width, nn.Epsilon(c.Epsilon)) }
	param := func(shape ...int) *kiln.Var { return kiln.NewParam(kiln.Float32, kiln.Init{}, shape...) }
	m, in := &wav2vec2{config: c, Norm: norm(c.Width), Head: nn.NewLinear(c.Width, c.Classes)}, 1
	for i, out := range c.Channels {
		layer := &sampleConv{Conv: nn.NewConv1d(in, out, c.Kernels[i], nn.Stride(c.Strides[i]))}
		if !c.ConvBias {
			layer.Conv.Bias = nil
		}
		if i == 0 || c.ConvNorm == "layer" {
			layer.LayerNorm = nn.NewLayerNorm(out)
		}
		m.Convs, in = append(m.Convs, layer), out
	}
	m.ProjectionNorm, m.Projection = norm(in), all.new(in, c.Width)
	m.Positions = &positionConv{param(1, 1, c.Taps), param(c.Width, c.Width/c.Groups, c.Taps), param(c.Width)}
	for range c.Depth {
		m.Blocks = append(m.Blocks, &wav2vec2Block{
			all.newAttention(c.Width, c.Heads), norm(c.Width), norm(c.Width),
			all.new(c.Width, c.Inner), all.new(c.Inner, c.Width),
		})
	}
	return m
}

// standardize gives each channel of [N, T, C] mean 0 and variance 1, over the positions that its row has.
func standardize(x, lengths kiln.Tensor, epsilon float64) kiln.Tensor {
	x, inside := x.Cast(kiln.Float32), within(lengths, x.Dim(1)).Unsqueeze(2)
	mean := func(t kiln.Tensor) kiln.Tensor {
		return kiln.Where(inside, t, 0).Sum(1).Div(lengths.Maximum(1).Cast(kiln.Float32).Unsqueeze(1)).Unsqueeze(1)
	}
	x = x.Sub(mean(x))
	return x.Mul(mean(x.Square()).Add(epsilon).Rsqrt())
}

func (m *wav2vec2) forward(samples, lengths kiln.Tensor) (logits, steps kiln.Tensor) {
	c, x, dropout := m.config, samples.Unsqueeze(2), nn.Dropout(m.config.Dropout)
	if c.Normalize {
		x = standardize(x, lengths, 1e-7)
	}
	for i, layer := range m.Convs {
		x = layer.Conv.Forward(x.T()).T()
		lengths = lengths.Add(c.Strides[i] - c.Kernels[i]).Maximum(0).Div(c.Strides[i])
		if c.ConvNorm == "layer" {
			x = layer.LayerNorm.Forward(x)
		} else if i == 0 {
			x = standardize(x, lengths, 1e-5).Mul(layer.LayerNorm.Weight).Add(layer.LayerNorm.Bias)
		}
		x = nn.GELU.Forward(x)
	}
	x = kiln.Where(within(lengths, x.Dim(1)).Unsqueeze(2), m.Projection.Forward(m.ProjectionNorm.Forward(x)), 0)
	x = x.Add(m.Positions.forward(x, c.Groups))
	if !c.NormFirst {
		x = m.Norm.Forward(x)
	}
	x, mask := dropout.Forward(x), nn.Mask(keyMask(lengths, x.Dim(1)))
	for _, b := range m.Blocks {
		attend := func(x kiln.Tensor) kiln.Tensor { return dropout.Forward(b.Attention.self(x, mask)) }
		feed := func(x kiln.Tensor) kiln.Tensor {
			return dropout.Forward(b.Down.Forward(nn.GELU.Forward(b.Up.Forward(x))))
		}
		if c.NormFirst {
			x = x.Add(attend(b.LayerNorm.Forward(x)))
			x = x.Add(feed(b.FinalLayerNorm.Forward(x)))
		} else {
			x = b.LayerNorm.Forward(x.Add(attend(x)))
			x = b.FinalLayerNorm.Forward(x.Add(feed(x)))
		}
	}
	if c.NormFirst {
		x = m.Norm.Forward(x)
	}
	return m.Head.Forward(x), lengths
}

func (p *positionConv) forward(x kiln.Tensor, groups int) kiln.Tensor {
	direction := x.Graph().Read(p.Direction)
	weight := direction.Mul(direction.Square().Sum(0, 1).Rsqrt()).Mul(p.Length)
	y := nn.Convolve(x.T(), weight, p.Bias, nn.Padding(weight.Dim(2)/2), nn.Groups(groups))
	return nn.GELU.Forward(y.Slice(2, 0, x.Dim(1)).T())
}

func (m *wav2vec2) stride() int {
	stride := 1
	for _, s := range m.config.Strides {
		stride *= s
	}
	return stride
}

func (m *wav2vec2) steps(samples int) int {
	for i, stride := range m.config.Strides {
		samples = max(samples+stride-m.config.Kernels[i], 0) / stride
	}
	return samples
}
