// Package speechtest writes models of speech with random weights, as folders that transformers could have saved.
package speechtest

import (
	"encoding/json"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/testing/modeltest"
)

type config = modeltest.Config

// Whisper's tokens after the bytes. Timestamps follow them.
var special = []string{
	"<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|de|>", "<|translate|>", "<|transcribe|>", "<|startoflm|>",
	"<|startofprev|>", "<|nospeech|>", "<|notimestamps|>",
}

const end = 256

// The settings of a small model of each kind. This Whisper's window is two seconds.
var (
	Wav2vec2 = config{
		"model_type": "wav2vec2", "architectures": []string{"Wav2Vec2ForCTC"}, "vocab_size": 8, "hidden_size": 32,
		"intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2, "conv_dim": []int{16, 16, 24},
		"conv_kernel": []int{20, 16, 4}, "conv_stride": []int{10, 8, 4}, "num_conv_pos_embeddings": 8,
		"num_conv_pos_embedding_groups": 2, "mask_time_prob": 0.0,
	}
	LargeWav2vec2 = Wav2vec2.With(config{"feat_extract_norm": "layer", "conv_bias": true, "do_stable_layer_norm": true})
	Whisper       = config{
		"model_type": "whisper", "vocab_size": end + len(special) + 101, "d_model": 32, "max_source_positions": 100,
		"max_target_positions": 24, "encoder_layers": 1, "decoder_layers": 2, "encoder_attention_heads": 2,
		"decoder_attention_heads": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "pad_token_id": end,
		"bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": end + 1, "begin_suppress_tokens": nil,
	}
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Write returns the folder of a model whose weights are the same each time, and large enough for every layer to matter.
func Write(tb testing.TB, settings modeltest.Config) string {
	tb.Helper()
	dir := tb.TempDir()
	modeltest.WriteJSON(tb, dir, "config.json", settings)
	if settings["model_type"] == "whisper" {
		writeWhisperTokens(tb, dir)
	} else {
		modeltest.WriteJSON(tb, dir, "vocab.json",
			config{"<pad>": 0, "<unk>": 1, "|": 2, "A": 3, "B": 4, "C": 5, "D": 6, "'": 7})
	}
	m, err := speech.Open(tb.Context(), dir, slog.Default())
	check(tb, err)
	var tensors []safetensors.Tensor
	random := rand.New(rand.NewPCG(1, 2))
	for name, v := range m.Vars().All() {
		shape, mean, spread := v.Shape(), 0.0, 0.1
		values := make([]float32, ir.Shape(shape).Size())
		if strings.Contains(name, "embed_positions") {
			spread = 3
		} else if len(shape) > 1 {
			spread = 1.5 / math.Sqrt(float64(len(values)/shape[0]))
		} else if strings.HasSuffix(name, ".weight") {
			mean = 1
		}
		for i := range values {
			values[i] = float32(mean + spread*random.NormFloat64())
		}
		tensors = append(tensors, safetensors.Tensor{Name: name, DType: "F32", Shape: shape, Data: raw.Bytes(values)})
	}
	modeltest.WriteWeights(tb, filepath.Join(dir, "model.safetensors"), tensors)
	return dir
}

// writeWhisperTokens gives a tokenizer of bytes Whisper's special tokens.
func writeWhisperTokens(tb testing.TB, dir string) {
	modeltest.WriteTokenizer(tb, dir, config{"vocab_size": end})
	text, err := os.ReadFile(filepath.Join(dir, "tokenizer.json"))
	check(tb, err)
	var file map[string]any
	check(tb, json.Unmarshal(text, &file))
	vocabulary := file["model"].(map[string]any)["vocab"].(map[string]any)
	delete(vocabulary, "<s>")
	delete(vocabulary, "</s>")
	var added []config
	like := config(file["added_tokens"].([]any)[0].(map[string]any))
	for i, token := range special {
		added = append(added, like.With(config{"id": end + i, "content": token}))
	}
	file["added_tokens"] = added
	modeltest.WriteJSON(tb, dir, "tokenizer.json", file)
	modeltest.WriteJSON(tb, dir, "tokenizer_config.json", config{"tokenizer_class": "PreTrainedTokenizerFast"})
	suppressed := []int{end + 1, end + 2, end + 3, end + 4, end + 5, end + 6, end + 7, end + 8, end + 9}
	for b := 128; b < end; b++ { // so that its text is ASCII
		suppressed = append(suppressed, b)
	}
	modeltest.WriteJSON(tb, dir, "generation_config.json", config{
		"is_multilingual": true, "lang_to_id": config{"<|en|>": end + 2, "<|de|>": end + 3},
		"task_to_id": config{"translate": end + 4, "transcribe": end + 5}, "no_timestamps_token_id": end + 9,
		"decoder_start_token_id": end + 1, "eos_token_id": end, "pad_token_id": end, "max_initial_timestamp_index": 50,
		"suppress_tokens": suppressed, "begin_suppress_tokens": []int{' ', end}, "max_length": 24,
	})
}
