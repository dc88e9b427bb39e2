package textmodel

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/nn"
)

// Sentence is what sentence-transformers adds to a model. Without its files, an encoder's tokens are averaged.
type Sentence struct {
	Pooling []string  `json:"-"` // none if the model does not embed
	After   []*Module `json:"-"` // the modules after the pooling
	Width   int       `json:"-"` // of an embedding

	MaxLength     int               `json:"max_seq_length"` // or 0
	LowerCase     bool              `json:"do_lower_case"`
	Prompts       map[string]string `json:"prompts"`
	DefaultPrompt string            `json:"default_prompt_name"`
	Truncated     int               `json:"truncate_dim"`
	// Activation is the name of PyTorch's function that makes a cross-encoder's score, if the model gives one.
	Activation string `json:"activation_fn"`

	files []string // that say all this, and hold the modules' weights
}

// Module is an entry of modules.json, with its own settings.
type Module struct {
	Kind string `json:"type"` // once read, "Dense" or "Normalize"
	Path string `json:"path"`

	In         int    `json:"in_features"`
	Out        int    `json:"out_features"`
	Bias       bool   `json:"bias"`
	Activation string `json:"activation_function"`
}

var denseActivations = map[string]nn.Activation{
	"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU, "GELU": nn.GELU, "Sigmoid": nn.Sigmoid,
}

// lastName returns the name of a Python class without its module.
func lastName(class string) string { return class[strings.LastIndex(class, ".")+1:] }

const modulesFile = "modules.json"

func (f *Folder) readSentence(ctx context.Context, c *Config) (Sentence, error) {
	var inConfig struct {
		Older string   `json:"sbert_ce_default_activation_function"`
		Newer Sentence `json:"sentence_transformers"`
	}
	var modules []*Module
	s := Sentence{Width: c.Width, files: slices.Clone(sentenceFiles)}
	err := cmp.Or(f.readJSON(ctx, ConfigFile, &inConfig), f.readOptional(ctx, modulesFile, &modules),
		f.readOptional(ctx, "sentence_bert_config.json", &s),
		f.readOptional(ctx, "config_sentence_transformers.json", &s))
	if err != nil {
		return s, err
	}
	s.Activation = lastName(cmp.Or(s.Activation, inConfig.Newer.Activation, inConfig.Older))
	_, prompted := s.Prompts[s.DefaultPrompt]
	switch {
	case !slices.Contains([]string{"", "Identity", "Sigmoid"}, s.Activation):
		return s, lacks("%s: activation_fn is %s, and kiln supports Identity and Sigmoid", f.Name, s.Activation)
	case s.DefaultPrompt != "" && !prompted:
		return s, fmt.Errorf("%s: default_prompt_name is %q, which is not among the prompts", f.Name, s.DefaultPrompt)
	case s.MaxLength < 0 || s.Truncated < 0:
		return s, fmt.Errorf("%s: max_seq_length and truncate_dim cannot be negative", f.Name)
	}
	for i, m := range modules {
		if m == nil || m.Path != "" && !fs.ValidPath(m.Path) {
			return s, f.fault(modulesFile, fmt.Errorf("module %d has no path inside the folder", i))
		}
		if err := f.readModule(ctx, &s, i, m); err != nil {
			return s, err
		}
		if m.Path != "" {
			s.files = append(s.files, path.Join(m.Path, ConfigFile), path.Join(m.Path, WeightsFile))
		}
	}
	if s.Pooling == nil && !c.Decoder() {
		s.Pooling = []string{"mean"}
	}
	return s, nil
}

func (f *Folder) readModule(ctx context.Context, s *Sentence, i int, m *Module) error {
	class, file := m.Kind, path.Join(m.Path, ConfigFile)
	if strings.HasPrefix(class, "sentence_transformers.") {
		m.Kind = lastName(class)
	}
	switch {
	case i == 0 && m.Kind == "Transformer" && m.Path == "":
		return nil
	case i == 1 && m.Kind == "Pooling":
		return f.readPooling(ctx, s, file)
	case i > 1 && m.Kind == "Normalize":
	case i > 1 && m.Kind == "Dense":
		var given map[string]json.RawMessage
		settings := Module{Bias: true, Activation: "Tanh"}
		if err := f.readJSON(ctx, file, &settings, &given); err != nil {
			return err
		}
		settings.Kind, settings.Path = m.Kind, m.Path
		*m = settings
		fixed := map[string]any{"use_residual": false, "module_input_name": "sentence_embedding"}
		if err := checkFixed(given, fixed); err != nil {
			return f.fault(file, err)
		}
		if _, known := denseActivations[lastName(m.Activation)]; !known {
			return f.fault(file, lacks("activation_function is %s, which kiln does not support", m.Activation))
		}
		if m.In != s.Width {
			return f.fault(file, fmt.Errorf("in_features is %d, but the module before gives %d", m.In, s.Width))
		}
		s.Width = m.Out
	default:
		return f.fault(modulesFile, lacks("module %d is %s in %q, and kiln supports a Transformer at the top of the "+
			"folder, then Pooling, then Dense and Normalize", i, class, m.Path))
	}
	s.After = append(s.After, m)
	return nil
}

func (f *Folder) readPooling(ctx context.Context, s *Sentence, file string) error {
	var given map[string]any
	var newer struct {
		Modes OneOrMany[string] `json:"pooling_mode"`
	}
	if err := f.readJSON(ctx, file, &given, &newer); err != nil {
		return err
	}
	s.Pooling = newer.Modes
	for _, mode := range poolingModes {
		if len(newer.Modes) == 0 && given["pooling_mode_"+mode[1]] == true {
			s.Pooling = append(s.Pooling, mode[0])
		}
	}
	for _, name := range s.Pooling {
		if !slices.ContainsFunc(poolingModes, func(mode [2]string) bool { return mode[0] == name }) {
			return f.fault(file, lacks("pooling_mode is %q, which kiln does not support", name))
		}
	}
	if len(s.Pooling) == 0 {
		return f.fault(file, lacks("it turns on no pooling_mode that kiln supports"))
	}
	for _, prompt := range s.Prompts {
		if prompt != "" && given["include_prompt"] == false {
			return f.fault(file, lacks("include_prompt is false, and kiln supports only true"))
		}
	}
	s.Width *= len(s.Pooling)
	return nil
}
