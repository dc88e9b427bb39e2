package textmodel

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/nn"
)

// ConfigFile is the file that makes a folder a model.
const ConfigFile = "config.json"

// Config is config.json. The tags are the usual keys, for which some families have their own.
type Config struct {
	Type          string   `json:"model_type"`
	Architectures []string `json:"architectures"`

	Vocabulary   int     `json:"vocab_size"`
	Width        int     `json:"hidden_size"`
	Inner        int     `json:"intermediate_size"`
	Depth        int     `json:"num_hidden_layers"`
	Heads        int     `json:"num_attention_heads"`
	KeyHeads     int     `json:"num_key_value_heads"`
	HeadWidth    int     `json:"head_dim"`
	MaxPositions int     `json:"max_position_embeddings"`
	TokenTypes   int     `json:"type_vocab_size"`
	Distances    int     `json:"relative_attention_num_buckets"`
	Activation   string  `json:"hidden_act"`
	Epsilon      float64 `json:"layer_norm_eps"`
	Tied         bool    `json:"tie_word_embeddings"`

	AttentionBias   bool `json:"attention_bias"`
	FeedForwardBias bool `json:"mlp_bias"`

	Dropout           float64  `json:"hidden_dropout_prob"`
	AttentionDropout  float64  `json:"attention_probs_dropout_prob"`
	EmbeddingDropout  *float64 `json:"embd_pdrop"`
	ClassifierDropout *float64 `json:"classifier_dropout"`

	RotaryBase float64 `json:"rope_theta"`
	Scaling    *Rotary `json:"rope_scaling"`
	Rotary     *Rotary `json:"rope_parameters"` // transformers 5's form of the two above

	Window     *int     `json:"sliding_window"`
	UseWindow  bool     `json:"use_sliding_window"`
	FullLayers int      `json:"max_window_layers"`
	LayerTypes []string `json:"layer_types"`

	Pad        int32            `json:"pad_token_id"`
	End        OneOrMany[int32] `json:"eos_token_id"`
	LabelCount int              `json:"num_labels"`
	LabelNames map[int]string   `json:"id2label"`
	Problem    string           `json:"problem_type"`

	// Labels are the classes of an encoder's head, in order. With none there is no head.
	Labels []string `json:"-"`
	// Quantization is nil unless the files hold quantized weights.
	Quantization *quantization `json:"quantization_config"`

	family *family
}

// Rotary is how rotary positions are scaled.
type Rotary struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Base     float64 `json:"rope_theta"`
	Factor   float64 `json:"factor"`
	Low      float64 `json:"low_freq_factor"`
	High     float64 `json:"high_freq_factor"`
	Original float64 `json:"original_max_position_embeddings"`
	Share    float64 `json:"partial_rotary_factor"`
}

var activations = map[string]nn.Activation{
	"gelu": nn.GELU, "gelu_python": nn.GELU, "gelu_new": nn.GELUTanh, "gelu_fast": nn.GELUTanh,
	"gelu_pytorch_tanh": nn.GELUTanh, "relu": nn.ReLU, "silu": nn.SiLU, "swish": nn.SiLU, "tanh": nn.Tanh,
}

// fixedSettings change the arithmetic unless they are null or have these values.
var fixedSettings = map[string]any{
	"position_embedding_type": "absolute", "add_cross_attention": false,
	"scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false, "partial_rotary_factor": 1.0,
	"rope_interleaved": false, "pruned_heads": map[string]any{}, "use_bidirectional_attention": false,
}

// checkFixed reports the first setting that is neither null nor as wanted.
func checkFixed(given map[string]json.RawMessage, wanted map[string]any) error {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		var value any
		if json.Unmarshal(given[key], &value) != nil || value == nil {
			continue
		}
		text, _ := json.Marshal(value)
		if want, _ := json.Marshal(wanted[key]); string(text) != string(want) {
			return lacks("%s is %.80s, and kiln supports only %s", key, text, want)
		}
	}
	return nil
}

// ParseConfig reads the text of config.json.
func ParseConfig(text []byte) (*Config, error) {
	var given map[string]json.RawMessage
	var kind struct {
		Type string `json:"model_type"`
	}
	if err := decode(text, &given, &kind); err != nil {
		return nil, err
	}
	c := &Config{family: families[kind.Type]}
	if c.family == nil {
		known := strings.Join(slices.Sorted(maps.Keys(families)), ", ")
		return nil, lacks("model_type is %q, and kiln supports %s", kind.Type, known)
	}
	fixed := maps.Clone(fixedSettings)
	fixed["is_causal"] = c.Decoder()
	if !c.Decoder() {
		fixed["is_decoder"] = false
	}
	if err := checkFixed(given, fixed); err != nil {
		return nil, err
	}
	for usual, own := range c.family.keys {
		if value, ok := given[own]; ok || own == "" {
			given[usual] = value
		}
	}
	text, _ = json.Marshal(given) // it was JSON
	if err := errors.Join(decode([]byte(c.family.defaults), c), decode(text, c)); err != nil {
		return nil, err
	}
	if string(given["num_key_value_heads"]) == "null" {
		c.KeyHeads = 0
	}
	for _, step := range []func() error{c.settleSizes, c.settleRotary, c.settleLayers, c.settleLabels, c.checkBits} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Decoder reports whether each token sees only those before it.
func (c *Config) Decoder() bool { return c.family.decoder }

// Context returns the most tokens that a text can have.
func (c *Config) Context() int { return c.MaxPositions - c.firstPosition() }

func (c *Config) firstPosition() int {
	if c.family.skipsPad {
		return int(c.Pad) + 1
	}
	return 0
}

func (c *Config) key(usual string) string { return cmp.Or(c.family.keys[usual], usual) }

func (c *Config) settleSizes() error {
	const maxSize, maxDepth = 1 << 24, 1 << 10
	if c.Type == "gpt2" {
		c.Inner = cmp.Or(c.Inner, 4*c.Width)
	}
	if !c.family.rotary {
		c.KeyHeads, c.HeadWidth = 0, 0
	}
	if c.Type == "mpnet" {
		c.Pad = 1 // whatever the file says
	}
	c.KeyHeads, c.HeadWidth = cmp.Or(c.KeyHeads, c.Heads), cmp.Or(c.HeadWidth, c.Width/max(c.Heads, 1))
	for _, size := range []struct {
		key        string
		value, max int
	}{
		{"vocab_size", c.Vocabulary, maxSize}, {"hidden_size", c.Width, maxSize},
		{"intermediate_size", c.Inner, maxSize}, {"num_hidden_layers", c.Depth, maxDepth},
		{"num_attention_heads", c.Heads, maxDepth}, {"num_key_value_heads", c.KeyHeads, c.Heads},
		{"head_dim", c.HeadWidth, maxSize}, {"max_position_embeddings", c.MaxPositions, maxSize},
	} {
		if size.value < 1 || size.value > size.max {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", c.key(size.key), size.value, size.max)
		}
	}
	_, known := activations[c.Activation]
	switch {
	case !known:
		return lacks("%s is %q, which kiln does not support", c.key("hidden_act"), c.Activation)
	case c.Heads%c.KeyHeads != 0:
		return fmt.Errorf("num_key_value_heads is %d, which does not divide %d heads", c.KeyHeads, c.Heads)
	case !c.family.rotary && c.Width%c.Heads != 0:
		return fmt.Errorf("%s is %d, which does not divide the width", c.key("num_attention_heads"), c.Heads)
	case c.family.skipsPad && (c.Pad < 0 || c.Context() < 1):
		return fmt.Errorf("pad_token_id is %d, and must be among the %d positions", c.Pad, c.MaxPositions)
	case c.Epsilon < 0:
		return fmt.Errorf("%s is %v, and must be 0 or more", c.key("layer_norm_eps"), c.Epsilon)
	}
	return nil
}

func (c *Config) settleRotary() error {
	if !c.family.rotary {
		return nil
	}
	key, r := "rope_parameters", cmp.Or(c.Scaling, c.Rotary, &Rotary{})
	if c.Scaling != nil {
		key = "rope_scaling"
	}
	if c.Rotary != nil {
		c.RotaryBase = cmp.Or(c.Rotary.Base, c.RotaryBase)
	}
	r.Type, r.Base, c.Rotary = cmp.Or(r.Type, r.OldType, "default"), cmp.Or(r.Base, c.RotaryBase), r
	r.Original = cmp.Or(r.Original, float64(c.MaxPositions))
	switch {
	case !slices.Contains([]string{"default", "linear", "llama3"}, r.Type):
		return lacks("%s is of type %q, and kiln supports default, linear and llama3", key, r.Type)
	case r.Share != 0 && r.Share != 1:
		return lacks("%s has partial_rotary_factor %v, and kiln supports only 1", key, r.Share)
	case r.Base <= 0:
		return fmt.Errorf("rope_theta is %v, and must be positive", r.Base)
	case c.HeadWidth%2 != 0:
		return fmt.Errorf("head_dim is %d, and must be even", c.HeadWidth)
	case r.Type != "default" && r.Factor <= 0:
		return fmt.Errorf("%s needs a positive factor", key)
	case r.Type == "llama3" && (r.Low <= 0 || r.High < r.Low || r.Original < 0):
		return fmt.Errorf("%s needs a positive low_freq_factor, and a high_freq_factor that is no less", key)
	}
	return nil
}

// stretch is for nn.Stretch. Llama 3 leaves short waves alone, stretches long ones in full, and blends between.
func (r *Rotary) stretch(wavelength float64) float64 {
	turns := r.Original / wavelength
	switch {
	case r.Type == "default" || r.Type == "llama3" && turns >= r.High:
		return 1
	case r.Type == "linear" || turns <= r.Low:
		return r.Factor
	}
	kept := (turns - r.Low) / (r.High - r.Low)
	return 1 / ((1-kept)/r.Factor + kept)
}

func (c *Config) settleLayers() error {
	if c.LayerTypes != nil && len(c.LayerTypes) != c.Depth {
		return fmt.Errorf("layer_types has %d entries, for %d layers", len(c.LayerTypes), c.Depth)
	}
	for _, kind := range c.LayerTypes {
		if kind != "full_attention" && kind != "sliding_attention" {
			return lacks("layer_types has %q, which kiln does not support", kind)
		}
	}
	if c.Window != nil && *c.Window < 1 && (c.Type == "mistral" || c.UseWindow) {
		return fmt.Errorf("sliding_window is %d, and must be positive or null", *c.Window)
	}
	return nil
}

// window returns how many tokens each sees in a layer, counting itself, or 0 for all.
func (c *Config) window(layer int) int {
	slides := c.Type == "mistral"
	if strings.HasPrefix(c.Type, "qwen") && c.UseWindow {
		slides = layer >= c.FullLayers
		if c.LayerTypes != nil {
			slides = c.LayerTypes[layer] == "sliding_attention"
		}
	}
	if !slides || c.Window == nil {
		return 0
	}
	return *c.Window
}

func (c *Config) settleLabels() error {
	const maxLabels = 1 << 20
	for _, name := range c.Architectures {
		classifies := strings.HasSuffix(name, "ForSequenceClassification")
		if c.Decoder() && !strings.HasSuffix(name, "Model") && !strings.HasSuffix(name, "ForCausalLM") {
			return lacks("architectures has %s, and the only head that kiln supports on a decoder is for text", name)
		} else if !classifies {
			continue
		}
		count := cmp.Or(len(c.LabelNames), c.LabelCount, 2)
		if count < 1 || count > maxLabels {
			return fmt.Errorf("num_labels is %d, and must be from 1 to %d", count, maxLabels)
		}
		c.Labels = make([]string, count)
		for i := range c.Labels {
			label, named := c.LabelNames[i]
			if !named && len(c.LabelNames) > 0 {
				return fmt.Errorf("id2label has no label %d", i)
			}
			c.Labels[i] = cmp.Or(label, fmt.Sprint("LABEL_", i))
		}
	}
	return nil
}
