package imagemodel

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/nn"
)

// vit is the vision transformer of Dosovitskiy and others (2020), which classifies by a token of its own.
type vit struct {
	ClsToken, PosEmbed *kiln.Var
	PatchEmbed         struct{ Proj *nn.Conv }
	Blocks             nn.Sequential
	Norm               *nn.LayerNorm
	Head               *nn.Linear
}

func newViT(c vitSizes, s imagefile.Shape, classes int) *vit {
	tokens := 1 + (s.Height/c.Patch)*(s.Width/c.Patch)
	v := &vit{
		ClsToken: kiln.NewParam(kiln.Float32, kiln.Init{}, 1, 1, c.Width),
		PosEmbed: kiln.NewParam(kiln.Float32, kiln.Init{}, 1, tokens, c.Width),
		Norm:     nn.NewLayerNorm(c.Width, nn.Epsilon(c.Epsilon)), Head: nn.NewLinear(c.Width, classes),
	}
	v.PatchEmbed.Proj = nn.NewConv2d(s.Channels, c.Width, c.Patch, nn.Stride(c.Patch))
	for range c.Depth {
		v.Blocks = append(v.Blocks, newViTBlock(c))
	}
	return v
}

func (v *vit) Forward(x kiln.Tensor) kiln.Tensor {
	g, patches := x.Graph(), v.PatchEmbed.Proj.Forward(x).Flatten(2, 3).Transpose(1, 2)
	first := g.Read(v.ClsToken).Broadcast(x.Dim(0), 1, patches.Dim(2))
	x = v.Blocks.Forward(kiln.Concat(1, first, patches).Add(g.Read(v.PosEmbed)))
	return v.Head.Forward(v.Norm.Forward(x.Slice(1, 0, 1).Squeeze(1)))
}

// vitBlock has either QKV, or the three that follow it.
type vitBlock struct {
	Norm1 *nn.LayerNorm
	Attn  struct{ QKV, Query, Key, Value, Proj *nn.Linear }
	Norm2 *nn.LayerNorm
	MLP   struct{ FC1, FC2 *nn.Linear }

	heads      int
	activation nn.Layer
}

func newViTBlock(c vitSizes) *vitBlock {
	epsilon := nn.Epsilon(c.Epsilon)
	b := &vitBlock{Norm1: nn.NewLayerNorm(c.Width, epsilon), Norm2: nn.NewLayerNorm(c.Width, epsilon), heads: c.Heads}
	b.activation = nn.GELU
	if c.Tanh {
		b.activation = nn.GELUTanh
	}
	project := func(parts int) *nn.Linear {
		if c.Bias {
			return nn.NewLinear(c.Width, parts*c.Width)
		}
		return nn.NewLinear(c.Width, parts*c.Width, nn.NoBias())
	}
	if c.Fused {
		b.Attn.QKV = project(3)
	} else {
		b.Attn.Query, b.Attn.Key, b.Attn.Value = project(1), project(1), project(1)
	}
	b.Attn.Proj = nn.NewLinear(c.Width, c.Width)
	b.MLP.FC1, b.MLP.FC2 = nn.NewLinear(c.Width, c.Hidden), nn.NewLinear(c.Hidden, c.Width)
	return b
}

func (b *vitBlock) Forward(x kiln.Tensor) kiln.Tensor {
	var qkv []kiln.Tensor
	normal, a := b.Norm1.Forward(x), b.Attn
	if a.QKV != nil {
		qkv = a.QKV.Forward(normal).Split(2, 3)
	} else {
		qkv = []kiln.Tensor{a.Query.Forward(normal), a.Key.Forward(normal), a.Value.Forward(normal)}
	}
	for i, part := range qkv {
		qkv[i] = part.Reshape(x.Dim(0), x.Dim(1), b.heads, -1).Transpose(1, 2)
	}
	x = x.Add(a.Proj.Forward(nn.Attention(qkv[0], qkv[1], qkv[2]).Transpose(1, 2).Flatten(2, 3)))
	return x.Add(nn.Sequential{b.Norm2, b.MLP.FC1, b.activation, b.MLP.FC2}.Forward(x))
}
