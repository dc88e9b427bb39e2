package speech

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/features"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
)

// whisperStride is the samples from one position of Whisper's encoder to the next, and from one timestamp to the next.
const whisperStride = 2 * features.WhisperShift

// whisperNet is the model of Radford and others (2022), with transformers' names.
type whisperNet struct {
	Encoder whisperEncoder `kiln:"model.encoder"`
	Decoder whisperDecoder `kiln:"model.decoder"`
}

type whisperEncoder struct {
	Conv1     *nn.Conv  `kiln:"conv1"`
	Conv2     *nn.Conv  `kiln:"conv2"`
	Positions *kiln.Var `kiln:"embed_positions.weight"`
	Layers    []*whisperBlock
	LayerNorm *nn.LayerNorm

	bins int
}

type whisperDecoder struct {
	EmbedTokens *textmodel.Linear // which is the output layer too
	Positions   *kiln.Var         `kiln:"embed_positions.weight"`
	Layers      []*whisperBlock
	LayerNorm   *nn.LayerNorm
}

type whisperBlock struct {
	SelfAttn, EncoderAttn                   *attention // the second of each is only a decoder's
	SelfAttnLayerNorm, EncoderAttnLayerNorm *nn.LayerNorm
	Up                                      *textmodel.Linear `kiln:"fc1"`
	Down                                    *textmodel.Linear `kiln:"fc2"`
	FinalLayerNorm                          *nn.LayerNorm
}

func newWhisperNet(c whisperConfig, all *linears) *whisperNet {
	w := c.Width
	newAttention := func(heads int) *attention {
		a := all.newAttention(w, heads)
		a.Key.Bias = nil
		return a
	}
	newBlock := func(heads, inner int) *whisperBlock {
		return &whisperBlock{
			SelfAttn: newAttention(heads), SelfAttnLayerNorm: nn.NewLayerNorm(w),
			Up: all.new(w, inner), Down: all.new(inner, w), FinalLayerNorm: nn.NewLayerNorm(w),
		}
	}
	m := &whisperNet{
		whisperEncoder{
			Conv1: nn.NewConv1d(c.Bins, w, 3, nn.Padding(1)), Conv2: nn.NewConv1d(w, w, 3, nn.Padding(1), nn.Stride(2)),
			Positions: kiln.NewBuffer(kiln.Float32, kiln.Init{}, c.Frames, w), LayerNorm: nn.NewLayerNorm(w),
			bins: c.Bins,
		},
		whisperDecoder{
			EmbedTokens: all.newWithoutBias(w, c.Vocabulary),
			Positions:   kiln.NewParam(kiln.Float32, kiln.Init{}, c.Context, w), LayerNorm: nn.NewLayerNorm(w),
		},
	}
	for range c.EncoderDepth {
		m.Encoder.Layers = append(m.Encoder.Layers, newBlock(c.EncoderHeads, c.EncoderInner))
	}
	for range c.DecoderDepth {
		b := newBlock(c.DecoderHeads, c.DecoderInner)
		b.EncoderAttn, b.EncoderAttnLayerNorm = newAttention(c.DecoderHeads), nn.NewLayerNorm(w)
		m.Decoder.Layers = append(m.Decoder.Layers, b)
	}
	return m
}

func (b *whisperBlock) feedForward(x kiln.Tensor) kiln.Tensor {
	return x.Add(b.Down.Forward(nn.GELU.Forward(b.Up.Forward(b.FinalLayerNorm.Forward(x)))))
}

// forward pads or cuts samples [N, S] to the window, and maps them to [N, positions, width].
func (e *whisperEncoder) forward(samples kiln.Tensor) kiln.Tensor {
	x := features.Whisper(samples.Pad(1, 0, e.Positions.Shape()[0]*whisperStride-samples.Dim(1), 0), e.bins)
	x = nn.GELU.Forward(e.Conv2.Forward(nn.GELU.Forward(e.Conv1.Forward(x)))).T().Add(e.Positions)
	for _, b := range e.Layers {
		x = b.feedForward(x.Add(b.SelfAttn.self(b.SelfAttnLayerNorm.Forward(x))))
	}
	return e.LayerNorm.Forward(x)
}

// layerInputs gives a layer of the decoder the keys and values of the audio, and more options for its self-attention.
// Those keys are for each row, or one set for all.
type layerInputs func(layer int) (k, v kiln.Tensor, opts []nn.Option)

// forward maps tokens [N, T], at positions [T], to logits [N, T, vocabulary].
func (d *whisperDecoder) forward(tokens, positions kiln.Tensor, inputs layerInputs) kiln.Tensor {
	g := tokens.Graph()
	x := g.Read(d.Positions).Take(0, positions)
	if d.EmbedTokens.Quantized != nil {
		x = x.Add(d.EmbedTokens.Quantized.Take(tokens))
	} else {
		x = x.Add(g.Read(d.EmbedTokens.Weight).Take(0, tokens))
	}
	for i, b := range d.Layers {
		k, v, opts := inputs(i)
		x = x.Add(b.SelfAttn.self(b.SelfAttnLayerNorm.Forward(x), append(opts, nn.Causal())...))
		queries := b.EncoderAttnLayerNorm.Forward(x).Reshape(k.Dim(0), -1, x.Dim(2))
		x = b.feedForward(x.Add(b.EncoderAttn.over(queries, k, v).Reshape(x.Shape()...)))
	}
	return d.EmbedTokens.Forward(d.LayerNorm.Forward(x))
}

// forward maps samples [N, S] and tokens [N, T] to the logits of each next token.
func (m *whisperNet) forward(samples, tokens kiln.Tensor) kiln.Tensor {
	heard := m.Encoder.forward(samples)
	return m.Decoder.forward(tokens, tokens.Graph().Arange(kiln.Int32, tokens.Dim(1)),
		func(layer int) (k, v kiln.Tensor, _ []nn.Option) {
			k, v = m.Decoder.Layers[layer].EncoderAttn.keysAndValues(heard)
			return k, v, nil
		})
}
