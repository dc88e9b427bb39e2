package speech

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
)

// splitHeads maps [N, T, width] to [N, heads, T, width/heads].
func splitHeads(x kiln.Tensor, heads int) kiln.Tensor {
	return x.Reshape(x.Dim(0), x.Dim(1), heads, x.Dim(2)/heads).Transpose(1, 2)
}

func joinHeads(x kiln.Tensor) kiln.Tensor { return x.Transpose(1, 2).Flatten(2, 3) }

// within returns which of so many positions lie inside each of some lengths [N], as [N, positions].
func within(lengths kiln.Tensor, positions int) kiln.Tensor {
	return lengths.Graph().Arange(kiln.Int32, positions).Less(lengths.Unsqueeze(1))
}

// keyMask hides the padding from attention. A row of no length keeps one key, since not every kernel can do with none.
func keyMask(lengths kiln.Tensor, positions int) kiln.Tensor {
	return within(lengths.Maximum(1), positions).Unsqueeze(1).Unsqueeze(1)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// linears makes a pretrained model's linear layers, and remembers them for quantizing.
type linears []*textmodel.Linear

func (all *linears) new(in, out int) *textmodel.Linear {
	l := all.newWithoutBias(in, out)
	l.Bias = kiln.NewParam(kiln.Float32, kiln.Init{}, out)
	return l
}

func (all *linears) newWithoutBias(in, out int) *textmodel.Linear {
	l := &textmodel.Linear{Weight: kiln.NewParam(kiln.Float32, kiln.Init{}, out, in), In: in, Out: out}
	*all = append(*all, l)
	return l
}

// attention has transformers' names.
type attention struct {
	Query  *textmodel.Linear `kiln:"q_proj"`
	Key    *textmodel.Linear `kiln:"k_proj"`
	Value  *textmodel.Linear `kiln:"v_proj"`
	Output *textmodel.Linear `kiln:"out_proj"`

	heads int
}

func (all *linears) newAttention(width, heads int) *attention {
	return &attention{all.new(width, width), all.new(width, width), all.new(width, width), all.new(width, width), heads}
}

func (a *attention) keysAndValues(x kiln.Tensor) (k, v kiln.Tensor) {
	return splitHeads(a.Key.Forward(x), a.heads), splitHeads(a.Value.Forward(x), a.heads)
}

func (a *attention) over(x, k, v kiln.Tensor, opts ...nn.Option) kiln.Tensor {
	return a.Output.Forward(joinHeads(nn.Attention(splitHeads(a.Query.Forward(x), a.heads), k, v, opts...)))
}

func (a *attention) self(x kiln.Tensor, opts ...nn.Option) kiln.Tensor {
	k, v := a.keysAndValues(x)
	return a.over(x, k, v, opts...)
}
