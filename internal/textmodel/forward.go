package textmodel

import (
	"cmp"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Hidden returns the last hidden state of each token, [N, T, width].
func (m *Model) Hidden(rows Rows) kiln.Tensor {
	if rows.Positions.IsZero() {
		rows.Positions = rows.IDs.Graph().Arange(kiln.Int32, rows.IDs.Dim(1)).Broadcast(rows.IDs.Shape()...)
	}
	if !m.Config.Decoder() {
		return m.encode(rows)
	}
	return m.decode(rows, func(int) []nn.Option { return []nn.Option{nn.Packed(rows.Texts)} })
}

// Logits returns a decoder's scores for the next token, [..., vocabulary], from hidden states [..., width].
func (m *Model) Logits(hidden kiln.Tensor) kiln.Tensor { return m.output.Forward(hidden) }

// NewCaches returns a decoder's paged cache, with so many places.
func (m *Model) NewCaches(places int) []*nn.Cache {
	caches := make([]*nn.Cache, len(m.blocks))
	for i := range caches {
		caches[i] = nn.NewCache(m.Activations, 1, m.Config.KeyHeads, places, m.Config.HeadWidth)
	}
	return caches
}

// Continue is [Model.Hidden] for the next tokens [N, T] of a decoder's sequences, which have offsets [N] tokens so far.
// Places are as for [nn.Places].
func (m *Model) Continue(ids, offsets, places kiln.Tensor, caches []*nn.Cache) kiln.Tensor {
	positions := offsets.Unsqueeze(1).Add(ids.Graph().Arange(kiln.Int32, ids.Dim(1)))
	rows := Rows{IDs: ids, Positions: positions.Minimum(m.Config.MaxPositions - 1)} // padding may run past the end
	return m.decode(rows, func(layer int) []nn.Option {
		return []nn.Option{nn.Cached(caches[layer]), nn.Offset(offsets), nn.Places(places)}
	})
}

func (m *Model) lookUp(table *kiln.Var, index kiln.Tensor) kiln.Tensor {
	return index.Graph().Read(table).Take(0, index).Cast(m.Activations)
}

func (m *Model) embed(rows Rows) kiln.Tensor {
	var x kiln.Tensor
	if m.quantizedTokens != nil {
		x = m.quantizedTokens.Take(rows.IDs).Cast(m.Activations)
	} else {
		x = m.lookUp(m.tokens, rows.IDs)
	}
	if m.types != nil {
		if rows.Types.IsZero() || m.Config.TokenTypes == 1 {
			rows.Types = x.Graph().Full(kiln.Int32, 0, 1, 1)
		}
		x = x.Add(m.lookUp(m.types, rows.Types))
	}
	if m.positions != nil {
		x = x.Add(m.lookUp(m.positions, rows.Positions.Add(m.Config.firstPosition())))
	}
	return x
}

func (m *Model) encode(rows Rows) kiln.Tensor {
	drop := nn.Dropout(m.Config.Dropout)
	dropAttended := drop
	if m.Config.Type == "distilbert" {
		dropAttended = 0
	}
	opts := []nn.Option{nn.Packed(rows.Texts)}
	if m.distances != nil {
		opts = append(opts, nn.Mask(m.distanceBias(rows.IDs.Graph(), rows.IDs.Dim(1))))
	}
	x := drop.Forward(m.norm.Forward(m.embed(rows)))
	for _, b := range m.blocks {
		x = b.attention.Forward(x.Add(dropAttended.Forward(m.attend(b, x, rows.Positions, opts...))))
		x = b.feedForward.Forward(x.Add(drop.Forward(m.feedForward(b, x))))
	}
	return x
}

// distanceBias returns MPNet's bias [heads, queries, keys], by the class of the distance from a query to a key. Each
// direction has 8 exact ones, and then 8 that widen by √2 each.
func (m *Model) distanceBias(g *kiln.Graph, length int) kiln.Tensor {
	const exact, oneWay, far = 8, 16, 128
	buckets := make([]int32, 2*far+1)
	for i := range buckets {
		ahead := i - far
		distance := max(ahead, -ahead)
		bucket := min(distance, exact)
		for bucket >= exact && bucket < oneWay-1 && distance*distance >= exact*exact<<(bucket+1-exact) {
			bucket++
		}
		if ahead > 0 {
			bucket += oneWay
		}
		buckets[i] = int32(bucket)
	}
	along, byDistance := g.Arange(kiln.Int32, length), m.lookUp(m.distances, g.Const(kiln.NewArray(buckets)))
	return byDistance.T().Unsqueeze(1).Gather(2, along.Sub(along.Unsqueeze(1)).Clamp(-far, far).Add(far).Unsqueeze(0))
}

func (m *Model) decode(rows Rows, attention func(layer int) []nn.Option) kiln.Tensor {
	x, drop := m.embed(rows), nn.Dropout(m.Config.Dropout)
	x = nn.Dropout(*cmp.Or(m.Config.EmbeddingDropout, new(0.0))).Forward(x)
	for i, b := range m.blocks {
		opts := append(attention(i), nn.Causal(), nn.Window(b.window))
		x = x.Add(drop.Forward(m.attend(b, b.attention.Forward(x), rows.Positions, opts...)))
		x = x.Add(drop.Forward(m.feedForward(b, b.feedForward.Forward(x))))
	}
	return m.norm.Forward(x)
}

func (m *Model) attend(b *block, x, positions kiln.Tensor, opts ...nn.Option) kiln.Tensor {
	c, n, t := m.Config, x.Dim(0), x.Dim(1)
	var qkv []kiln.Tensor
	if b.fused != nil {
		qkv = b.fused.Forward(x).Split(-1, 3)
	} else {
		qkv = []kiln.Tensor{b.query.Forward(x), b.key.Forward(x), b.value.Forward(x)}
	}
	for i, norm := range []nn.Layer{b.queryNorm, b.keyNorm, nil} {
		heads := qkv[i].Reshape(n*t, -1, 1, c.HeadWidth) // each token is a sequence, so that it has its own position
		if norm != nil {
			heads = norm.Forward(heads)
		}
		if c.family.rotary && i < 2 {
			heads = nn.Rotate(heads, c.Rotary.Base, nn.Offset(positions.Reshape(-1)), nn.Stretch(c.Rotary.stretch))
		}
		qkv[i] = heads.Reshape(n, t, -1, c.HeadWidth).Transpose(1, 2)
	}
	y := nn.Attention(qkv[0], qkv[1], qkv[2], append(opts, nn.DropoutRate(c.AttentionDropout))...)
	return b.output.Forward(y.Transpose(1, 2).Flatten(2, 3))
}

func (m *Model) feedForward(b *block, x kiln.Tensor) kiln.Tensor {
	activation := activations[m.Config.Activation]
	if b.gate == nil {
		return b.down.Forward(activation.Forward(b.up.Forward(x)))
	}
	return b.down.Forward(activation.Forward(b.gate.Forward(x)).Mul(b.up.Forward(x)))
}
