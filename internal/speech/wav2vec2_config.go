package speech

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/ctc"
	"github.com/kiln/kiln/internal/textmodel"
)

type wav2vec2Config struct {
	Architectures  []string
	Channels       []int   `json:"conv_dim"`
	Kernels        []int   `json:"conv_kernel"`
	Strides        []int   `json:"conv_stride"`
	ConvBias       bool    `json:"conv_bias"`
	ConvNorm       string  `json:"feat_extract_norm"`
	ConvActivation string  `json:"feat_extract_activation"`
	Taps           int     `json:"num_conv_pos_embeddings"`
	Groups         int     `json:"num_conv_pos_embedding_groups"`
	NormFirst      bool    `json:"do_stable_layer_norm"`
	Width          int     `json:"hidden_size"`
	Inner          int     `json:"intermediate_size"`
	Depth          int     `json:"num_hidden_layers"`
	Heads          int     `json:"num_attention_heads"`
	Activation     string  `json:"hidden_act"`
	Epsilon        float64 `json:"layer_norm_eps"`
	Dropout        float64 `json:"hidden_dropout"`
	Classes        int     `json:"vocab_size"`
	Blank          int     `json:"pad_token_id"`
	Adapter        bool    `json:"add_adapter"`
	AdapterWidth   int     `json:"adapter_attn_dim"`

	processor `json:"-"`
}

// processor is the settings of transformers' feature extractor.
type processor struct {
	Rate      int  `json:"sampling_rate"`
	Normalize bool `json:"do_normalize"`
	Length    int  `json:"n_fft"`
	Shift     int  `json:"hop_length"`
}

// readProcessor reads the file of either an earlier or a later transformers.
func (m *Model) readProcessor(ctx context.Context, p *processor) error {
	nested := struct {
		Extractor *processor `json:"feature_extractor"`
	}{p}
	return cmp.Or(m.readOptional(ctx, "preprocessor_config.json", p),
		m.readOptional(ctx, "processor_config.json", &nested))
}

func readWav2vec2(ctx context.Context, m *Model) (Network, error) {
	c := wav2vec2Config{ // transformers' defaults
		Channels: slices.Repeat([]int{512}, 7),
		Kernels:  []int{10, 3, 3, 3, 3, 2, 2}, Strides: []int{5, 2, 2, 2, 2, 2, 2},
		ConvNorm: "group", ConvActivation: "gelu", Taps: 128, Groups: 16, Width: 768, Inner: 3072, Depth: 12, Heads: 12,
		Activation: "gelu", Epsilon: 1e-5, Dropout: 0.1, Classes: 32,
		processor: processor{Rate: 16000, Normalize: true},
	}
	if err := cmp.Or(m.readJSON(ctx, textmodel.ConfigFile, &c), m.readProcessor(ctx, &c.processor)); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, m.folder.Fault(textmodel.ConfigFile, err)
	}
	tokens, err := readVocabulary(ctx, m, c.Classes)
	if err != nil {
		return nil, err
	}
	net := newWav2vec2(c, &m.linears)
	// The convolutions, which are the costliest part of the gradient, suit any speech.
	trained := kiln.Vars(net).Filter(func(name string, _ *kiln.Var) bool {
		return strings.Contains(name, ".encoder.layer") || strings.HasPrefix(name, "lm_head.")
	})
	return &CTC{
		Alphabet: ctc.NewAlphabet(tokens, c.Blank), net: net, rate: c.Rate, window: longestWindow,
		recipe: Recipe{Epochs: 3, BatchSeconds: 16, Rate: 1e-4, Decay: 0.01, Trained: trained},
	}, nil
}

func (c wav2vec2Config) check() error {
	const mostConvs = 16
	switch {
	case c.Architectures != nil && !slices.Contains(c.Architectures, "Wav2Vec2ForCTC"):
		return fmt.Errorf("it is a %q, and kiln has only Wav2Vec2ForCTC, with its head", c.Architectures)
	case c.Adapter || c.AdapterWidth > 0:
		return errors.New("adapters are not supported")
	case c.Activation != "gelu" || c.ConvActivation != "gelu" || c.ConvNorm != "group" && c.ConvNorm != "layer":
		return errors.New("only the activation gelu, and the norms group and layer, are supported")
	case len(c.Kernels) != len(c.Channels) || len(c.Strides) != len(c.Channels):
		return errors.New("conv_dim, conv_kernel and conv_stride differ in length")
	}
	settings := []setting{
		{"the length of conv_dim", len(c.Channels), mostConvs}, {"sampling_rate", c.Rate, 48000},
		{"hidden_size", c.Width, maxWidth}, {"intermediate_size", c.Inner, maxWidth},
		{"num_hidden_layers", c.Depth, maxDepth}, {"num_attention_heads", c.Heads, c.Width},
		{"num_conv_pos_embeddings", c.Taps, 1024}, {"num_conv_pos_embedding_groups", c.Groups, c.Width},
		{"vocab_size", c.Classes, maxVocabulary}, {"pad_token_id + 1", c.Blank + 1, c.Classes},
	}
	stride := 1
	for i := range c.Channels {
		stride *= c.Strides[i]
		settings = append(settings, setting{"a conv_dim", c.Channels[i], maxWidth},
			setting{"a conv_kernel", c.Kernels[i], 64}, setting{"a conv_stride", c.Strides[i], c.Kernels[i]},
			setting{"the product of conv_stride", stride, c.Rate / 10})
	}
	if err := checkSettings(settings...); err != nil {
		return err
	} else if c.Width%c.Heads != 0 || c.Width%c.Groups != 0 {
		return fmt.Errorf("a hidden_size of %d does not divide into %d heads and %d groups", c.Width, c.Heads, c.Groups)
	}
	return nil
}

// readVocabulary returns what each class spells. Special tokens, such as <unk>, spell nothing.
func readVocabulary(ctx context.Context, m *Model, classes int) ([]string, error) {
	const file = "vocab.json"
	var ids map[string]int
	settings := struct {
		Delimiter any  `json:"word_delimiter_token"`
		Lower     bool `json:"do_lower_case"`
	}{Delimiter: "|"}
	err := cmp.Or(m.readJSON(ctx, file, &ids), m.readOptional(ctx, "tokenizer_config.json", &settings),
		m.readOptional(ctx, "special_tokens_map.json", new(any)), m.readOptional(ctx, "added_tokens.json", new(any)))
	if err != nil {
		return nil, err
	}
	if described, ok := settings.Delimiter.(map[string]any); ok {
		settings.Delimiter = described["content"]
	}
	tokens, taken := make([]string, classes), make([]bool, classes)
	for token, id := range ids {
		if id < 0 || id < classes && taken[id] {
			return nil, m.folder.Fault(file, fmt.Errorf("the id %d is negative, or comes twice", id))
		} else if id >= classes {
			continue
		}
		taken[id] = true
		switch {
		case token == settings.Delimiter:
			tokens[id] = " "
		case len(token) > 2 && (token[0] == '<' || token[0] == '['):
		case settings.Lower:
			tokens[id] = strings.ToLower(token)
		default:
			tokens[id] = token
		}
	}
	return tokens, nil
}
