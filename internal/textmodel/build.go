package textmodel

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/nn"
)

// Model is an encoder or a decoder, with its heads.
type Model struct {
	// Layers holds each *[Linear] under its path, and every other variable under its name.
	Layers map[string]any `kiln:",inline"`
	Config *Config        `kiln:"-"`
	// Activations is the type in which it computes: Float32, or that of all its weights.
	Activations kiln.DType

	parts `kiln:"-"`
}

type parts struct {
	tokens, positions, types, distances *kiln.Var // tables, of which a model may lack any but the first
	norm                                nn.Layer  // of an encoder's embeddings, or of a decoder's result
	blocks                              []*block
	hidden, output                      *Linear // of the head
	sentence                            *Sentence
	dense                               map[*Module]*Linear

	quantizedTokens *nn.QuantizedWeight        // in place of tokens, once quantized
	quantized       map[string]quantizedMatrix // by their names in the files
}

type block struct {
	query, key, value, fused, output *Linear
	gate, up, down                   *Linear
	attention, feedForward           nn.Layer // norms
	queryNorm, keyNorm               nn.Layer // or nil
	window                           int
}

// New makes the layers of a checkpoint's model. Types gives a variable's type by its name: [Checkpoint.Type] keeps the
// files' own. A checkpoint with no files describes a model with random weights.
func New(ck *Checkpoint, types func(name string) kiln.DType) *Model {
	c, n := ck.Config, ck.Config.family.names
	m := &Model{Layers: map[string]any{}, Config: c, Activations: kiln.Float32}
	b := builder{m, ck, types}
	root := ck.root()
	table := root + n.tokens + ".weight"
	if c.Tied && !ck.has(table) && ck.has("lm_head.weight") {
		table = "lm_head.weight"
	}
	m.tokens, m.norm = b.matrix(table, c.Vocabulary, c.Width), b.norm(root+n.norm, c.Width)
	if n.positions != "" {
		m.positions = b.matrix(root+n.positions+".weight", c.MaxPositions, c.Width)
	}
	if n.types != "" {
		m.types = b.matrix(root+n.types+".weight", c.TokenTypes, c.Width)
	}
	if c.Type == "mpnet" {
		m.distances = b.matrix(root+"encoder.relative_attention_bias.weight", c.Distances, c.Heads)
	}
	for i := range c.Depth {
		m.blocks = append(m.blocks, b.block(fmt.Sprintf("%s%s.%d.", root, n.blocks, i), i))
	}
	b.heads(root)
	if ck.bits > 0 {
		m.quantize(ck.bits)
	}
	return m
}

type builder struct {
	m     *Model
	ck    *Checkpoint
	types func(name string) kiln.DType
}

func (b builder) block(path string, layer int) *block {
	c, n := b.m.Config, b.m.Config.family.names
	optional := c.Type == "llama" || c.Type == "qwen3"
	outputBias := !c.family.rotary || optional && c.AttentionBias
	inputBias, innerBias := outputBias || c.Type == "qwen2", !c.family.rotary || c.Type == "llama" && c.FeedForwardBias
	linear := func(name string, in, out int, bias bool) *Linear {
		if name == "" {
			return nil
		}
		return b.linear(path+name, in, out, bias, c.Type == "gpt2")
	}
	queries, keys := c.Heads*c.HeadWidth, c.KeyHeads*c.HeadWidth
	k := &block{
		query: linear(n.query, c.Width, queries, inputBias), key: linear(n.key, c.Width, keys, inputBias),
		value: linear(n.value, c.Width, keys, inputBias), fused: linear(n.fused, c.Width, 3*queries, inputBias),
		output: linear(n.output, queries, c.Width, outputBias),
		gate:   linear(n.gate, c.Width, c.Inner, innerBias), up: linear(n.up, c.Width, c.Inner, innerBias),
		down:      linear(n.down, c.Inner, c.Width, innerBias),
		attention: b.norm(path+n.attention, c.Width), feedForward: b.norm(path+n.feedForward, c.Width),
		window: c.window(layer),
	}
	if c.Type == "qwen3" {
		k.queryNorm = b.norm(path+"self_attn.q_norm", c.HeadWidth)
		k.keyNorm = b.norm(path+"self_attn.k_norm", c.HeadWidth)
	}
	return k
}

func (b builder) heads(root string) {
	m, c := b.m, b.m.Config
	switch {
	case c.Labels != nil:
		hidden := c.family.classifier[0]
		if c.Type == "bert" {
			hidden = root + "pooler.dense"
		}
		m.hidden = b.linear(hidden, c.Width, c.Width, true, false)
		m.output = b.linear(c.family.classifier[1], c.Width, len(c.Labels), true, false)
	case !b.ck.Generates():
	case c.Tied:
		m.output = &Linear{Weight: m.tokens, In: c.Width, Out: c.Vocabulary}
	default:
		m.output = b.linear("lm_head", c.Width, c.Vocabulary, false, false)
	}
	m.sentence, m.dense = &b.ck.Sentence, map[*Module]*Linear{}
	for _, module := range m.sentence.After {
		if module.Kind == "Dense" {
			m.dense[module] = b.linear(module.Path+"/linear", module.In, module.Out, module.Bias, false)
		}
	}
}

// deviation is that of new weights, as in transformers.
const deviation = 0.02

// random is uniform, which is quicker to draw than normal.
var random = kiln.Uniform(-deviation*math.Sqrt(3), deviation*math.Sqrt(3))

func (b builder) variable(name string, init kiln.Init, shape ...int) *kiln.Var {
	return kiln.NewParam(cmp.Or(b.types(name), kiln.Float32), init, shape...)
}

func (b builder) matrix(name string, rows, columns int) *kiln.Var {
	v := b.variable(name, random, rows, columns)
	b.m.Layers[name] = v
	return v
}

func (b builder) linear(path string, in, out int, bias, transposed bool) *Linear {
	l := &Linear{In: in, Out: out, Transposed: transposed}
	l.Weight = b.variable(path+".weight", random, l.shape()...)
	if bias {
		l.Bias = b.variable(path+".bias", kiln.Init{}, out)
	}
	b.m.Layers[path] = l
	b.ck.adapt(path, l)
	return l
}

func (b builder) norm(path string, width int) nn.Layer {
	vector := func(name, older string, value float64) *kiln.Var {
		if b.ck.has(path + older) {
			name = older
		}
		v := b.variable(path+name, kiln.Constant(value), width)
		b.m.Layers[path+name] = v
		return v
	}
	weight, epsilon := vector(".weight", ".gamma", 1), nn.Epsilon(b.m.Config.Epsilon)
	if b.m.Config.family.rotary {
		return nn.Func(func(x kiln.Tensor) kiln.Tensor { return nn.NormalizeRMS(x, weight, epsilon) })
	}
	bias := vector(".bias", ".beta", 0)
	return nn.Func(func(x kiln.Tensor) kiln.Tensor { return nn.NormalizeLayer(x, weight, bias, epsilon) })
}

// Size returns the number of parameters.
func (m *Model) Size() (total int) {
	for _, w := range m.quantized {
		total += ir.Shape(w.Shape()).Size()
	}
	for _, v := range kiln.Vars(m).Filter(m.isFloat).All() {
		total += ir.Shape(v.Shape()).Size()
	}
	return total
}
