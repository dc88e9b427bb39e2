package textmodel

import (
	"cmp"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Embed returns the embeddings of the first count texts of each row, as Float32 [N, count, width].
// The rows must have Texts. What it gives for a text that a row lacks is finite, and means nothing.
func (m *Model) Embed(rows Rows, count int) kiln.Tensor {
	hidden := m.Hidden(rows).Cast(kiln.Float32)
	var pooled []kiln.Tensor
	for _, mode := range m.sentence.Pooling {
		pooled = append(pooled, pool(mode, hidden, rows, count))
	}
	x := kiln.Concat(-1, pooled...)
	for _, module := range m.sentence.After {
		if module.Kind == "Dense" {
			x = denseActivations[lastName(module.Activation)].Forward(m.dense[module].Forward(x))
		} else {
			x = x.Div(x.Square().Sum(-1).Maximum(1e-24).Sqrt().Unsqueeze(-1))
		}
	}
	return x
}

// Classify returns an encoder's raw score for each label, [N, count, labels], as [Model.Embed] does embeddings.
func (m *Model) Classify(rows Rows, count int) kiln.Tensor {
	c := m.Config
	x, activation := pool("cls", m.Hidden(rows), rows, count), nn.Tanh
	drop := nn.Dropout(*cmp.Or(c.ClassifierDropout, &c.Dropout))
	if c.Type == "distilbert" {
		activation = nn.ReLU
	} else if c.Type != "bert" {
		x = drop.Forward(x)
	}
	return m.output.Forward(drop.Forward(activation.Forward(m.hidden.Forward(x))))
}

// poolingModes are sentence-transformers' names, with the older keys that turn them on, in the order of their results.
var poolingModes = [][2]string{
	{"cls", "cls_token"}, {"max", "max_tokens"}, {"mean", "mean_tokens"},
	{"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"}, {"weightedmean", "weightedmean_tokens"},
	{"lasttoken", "lasttoken"},
}

// pool turns hidden states [N, T, width] into one for each text, [N, count, width].
func pool(mode string, hidden kiln.Tensor, rows Rows, count int) kiln.Tensor {
	member := rows.Texts.Unsqueeze(1).Equal(hidden.Graph().Arange(kiln.Int32, count).Add(1).Unsqueeze(1))
	switch mode {
	case "max":
		greatest := kiln.Where(member.Unsqueeze(3), hidden.Unsqueeze(1), math.Inf(-1)).Max(2)
		return kiln.Where(member.Max(2).Unsqueeze(2), greatest, 0)
	case "cls":
		member = member.And(rows.Texts.NotEqual(rows.Texts.Pad(1, 1, -1, 0)).Unsqueeze(1))
	case "lasttoken":
		member = member.And(rows.Texts.NotEqual(rows.Texts.Pad(1, -1, 1, 0)).Unsqueeze(1))
	}
	weights := member.Cast(hidden.DType())
	if mode == "weightedmean" {
		weights = weights.Mul(rows.Positions.Add(1).Unsqueeze(1))
	}
	total := weights.Sum(2).Maximum(1).Unsqueeze(2)
	if mode == "mean_sqrt_len_tokens" {
		total = total.Sqrt()
	}
	return weights.MatMul(hidden).Div(total)
}
