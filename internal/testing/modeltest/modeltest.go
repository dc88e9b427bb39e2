// Package modeltest writes text models with random weights, as folders that transformers could have saved. They need
// neither the hub nor Python.
package modeltest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/textmodel"
)

// Config is the contents of config.json.
type Config map[string]any

// With returns a copy with some settings changed.
func (c Config) With(changes Config) Config {
	c = maps.Clone(c)
	maps.Copy(c, changes)
	return c
}

// The ids of the special tokens, which follow one token for each byte.
const (
	Start = 256 + iota
	End
)

var small = Config{
	"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
	"max_position_embeddings": 320, "bos_token_id": Start, "eos_token_id": nil, "pad_token_id": 1,
}

func classifier(family, class string, labels int) Config {
	return small.With(Config{
		"model_type": family, "architectures": []string{class + "ForSequenceClassification"}, "num_labels": labels,
	})
}

func decoder(family string, changes Config) Config {
	return small.With(Config{"model_type": family, "num_key_value_heads": 2}).With(changes)
}

// Encoders and Decoders are a small model of each family. Between them they have each setting that kiln follows.
var (
	Encoders = map[string]Config{
		"bert":        classifier("bert", "Bert", 1),
		"roberta":     classifier("roberta", "Roberta", 3).With(Config{"type_vocab_size": 1}),
		"xlm-roberta": classifier("xlm-roberta", "XLMRoberta", 2).With(Config{"hidden_act": "relu"}),
		"mpnet":       classifier("mpnet", "MPNet", 2),
		"distilbert": {
			"model_type": "distilbert", "architectures": []string{"DistilBertForSequenceClassification"},
			"vocab_size": 300, "dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 320,
		},
	}
	Decoders = map[string]Config{
		"gpt2": {
			"model_type": "gpt2", "vocab_size": 300, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 320,
			"bos_token_id": Start, "eos_token_id": nil,
		},
		"llama": decoder("llama", Config{"rope_theta": 500.0, "rope_scaling": Config{
			"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
			"original_max_position_embeddings": 64,
		}}),
		"llama-biased": decoder("llama", Config{
			"attention_bias": true, "mlp_bias": true, "tie_word_embeddings": true, "head_dim": 64,
			"rope_scaling": Config{"type": "linear", "factor": 2.0},
		}),
		"mistral": decoder("mistral", Config{"sliding_window": 9}),
		"qwen2":   decoder("qwen2", Config{"use_sliding_window": true, "sliding_window": 12, "max_window_layers": 1}),
		"qwen3":   decoder("qwen3", Config{"head_dim": 32, "rms_norm_eps": 1e-3}),
	}
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// WriteJSON writes a file into a model's folder.
func WriteJSON(tb testing.TB, dir, file string, value any) {
	tb.Helper()
	text, err := json.Marshal(value)
	check(tb, err)
	check(tb, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o777))
	check(tb, os.WriteFile(filepath.Join(dir, file), text, 0o666))
}

// Write returns the folder of a model whose weights are bf16, and the same each time. They are large enough for every
// layer to matter.
func Write(tb testing.TB, config Config) string {
	tb.Helper()
	dir := tb.TempDir()
	WriteJSON(tb, dir, textmodel.ConfigFile, config)
	ck, err := (&textmodel.Folder{FS: os.DirFS(dir)}).ReadSettings(tb.Context())
	check(tb, err)
	WriteTokenizer(tb, dir, config)
	var tensors []safetensors.Tensor
	random := rand.NewPCG(1, 2)
	for name, v := range kiln.Vars(textmodel.New(ck, ck.Type)).All() {
		shape, mean, spread := v.Shape(), float32(0), float32(0.2)
		if len(shape) == 2 {
			spread = 2 / float32(math.Sqrt(float64(shape[1])))
		} else if strings.HasSuffix(name, ".weight") {
			mean = 1
		}
		data := make([]byte, 2*ir.Shape(shape).Size())
		for i := 0; i < len(data); i += 2 {
			x := mean + spread*float32(int32(random.Uint64()))/(1<<31)
			binary.LittleEndian.PutUint16(data[i:], uint16(math.Float32bits(x)>>16))
		}
		tensors = append(tensors, safetensors.Tensor{Name: name, DType: "BF16", Shape: shape, Data: data})
	}
	WriteWeights(tb, filepath.Join(dir, "model.safetensors"), tensors)
	return dir
}

// WriteWeights writes a safetensors file.
func WriteWeights(tb testing.TB, path string, tensors []safetensors.Tensor) {
	tb.Helper()
	file, err := os.Create(path)
	check(tb, err)
	check(tb, safetensors.Write(file, tensors, map[string]string{"format": "pt"}))
	check(tb, file.Close())
}

// WriteTokenizer gives a model a tokenizer in which each byte is the token of its own value. An encoder's puts [Start]
// and [End] around a text, and a decoder's has a chat template. Each further token is a word, such as " w258".
func WriteTokenizer(tb testing.TB, dir string, config Config) {
	tb.Helper()
	vocabulary, unprintable := map[string]int{"<s>": Start, "</s>": End}, 0
	for b := range 256 {
		r := rune(b)
		if b <= ' ' || 127 <= b && b <= 160 || b == 173 {
			r, unprintable = rune(256+unprintable), unprintable+1
		}
		vocabulary[string(r)] = b
	}
	for id := End + 1; id < config["vocab_size"].(int); id++ {
		vocabulary[fmt.Sprint("Ġw", id)] = id
	}
	special := func(id int, content string) Config {
		return Config{
			"id": id, "content": content, "special": true,
			"single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
		}
	}
	byteLevel := Config{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true}
	file := Config{
		"version": "1.0", "model": Config{"type": "BPE", "vocab": vocabulary, "merges": []string{}},
		"added_tokens": []Config{special(Start, "<s>"), special(End, "</s>")}, "pre_tokenizer": byteLevel,
		"decoder": byteLevel,
	}
	settings := Config{"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "pad_token": "</s>"}
	if config["architectures"] != nil {
		file["post_processor"] = Config{"type": "BertProcessing", "cls": []any{"<s>", Start}, "sep": []any{"</s>", End}}
	} else {
		settings["chat_template"] = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}" +
			"{% if add_generation_prompt %}<s>assistant: {% endif %}"
	}
	WriteJSON(tb, dir, "tokenizer.json", file)
	WriteJSON(tb, dir, "tokenizer_config.json", settings)
}
