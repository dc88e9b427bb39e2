package pretrained_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/pretrained"
)

var (
	bert  = modeltest.Encoders["bert"]
	llama = modeltest.Decoders["llama"]
)

// shard replaces a folder's weights by two shards of what change makes of them.
func shard(t *testing.T, dir string, change func([]safetensors.Tensor) []safetensors.Tensor) {
	text, err := os.ReadFile(filepath.Join(dir, "model.safetensors"))
	check(t, err)
	tensors, _, err := safetensors.Read(strings.NewReader(string(text)))
	check(t, err)
	check(t, os.Remove(filepath.Join(dir, "model.safetensors")))
	files := map[string]string{}
	tensors = change(tensors)
	for i, part := range [][]safetensors.Tensor{tensors[:5], tensors[5:]} {
		file := fmt.Sprintf("part%d.safetensors", i+1)
		modeltest.WriteWeights(t, filepath.Join(dir, file), part)
		for _, tensor := range part {
			files[tensor.Name] = file
		}
	}
	modeltest.WriteJSON(t, dir, "model.safetensors.index.json", object{"weight_map": files})
}

func TestLoadNamesWhatIsWrong(t *testing.T) {
	setting := func(file string, value any) func(*testing.T, string) {
		return func(t *testing.T, dir string) { modeltest.WriteJSON(t, dir, file, value) }
	}
	config := func(key string, value any) func(*testing.T, string) {
		return setting("config.json", llama.With(object{key: value}))
	}
	same := func(all []safetensors.Tensor) []safetensors.Tensor { return all }
	for want, c := range map[string]struct {
		spoil func(t *testing.T, dir string)
		is    error
	}{
		`model_type is "t5"`:             {config("model_type", "t5"), errors.ErrUnsupported},
		`rope_scaling is of type "yarn"`: {config("rope_scaling", object{"type": "yarn"}), errors.ErrUnsupported},
		`the method "awq"`: {config("quantization_config", object{"quant_method": "awq"}),
			errors.ErrUnsupported},
		`hidden_act is "mish"`: {config("hidden_act", "mish"), errors.ErrUnsupported},
		"num_beams is 4": {
			setting("generation_config.json", object{"num_beams": 4}), errors.ErrUnsupported,
		},
		"module 0 is custom.Code": {
			setting("modules.json", []object{{"type": "custom.Code"}}), errors.ErrUnsupported,
		},
		"num_hidden_layers is 2000000":     {spoil: config("num_hidden_layers", 2000000)},
		"hidden_size cannot be the string": {spoil: config("hidden_size", "64")},
		"model.layers.2.input_layernorm":   {spoil: config("num_hidden_layers", 3)},
		"lm_head.weight is bf16[300 64]":   {spoil: config("vocab_size", 301)},
		"calls for: model.norm.weight": {spoil: func(t *testing.T, dir string) {
			shard(t, dir, func(all []safetensors.Tensor) []safetensors.Tensor {
				return slices.DeleteFunc(all, func(t safetensors.Tensor) bool { return t.Name == "model.norm.weight" })
			})
		}},
		"the shard part2.safetensors": {func(t *testing.T, dir string) {
			shard(t, dir, same)
			check(t, os.Remove(filepath.Join(dir, "part2.safetensors")))
		}, fs.ErrNotExist},
		"part2.safetensors: ": {spoil: func(t *testing.T, dir string) {
			shard(t, dir, same)
			check(t, os.Truncate(filepath.Join(dir, "part2.safetensors"), 20000))
		}},
		"save_pretrained": {func(t *testing.T, dir string) {
			check(t, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "pytorch_model.bin")))
		}, errors.ErrUnsupported},
	} {
		t.Run(want, func(t *testing.T) {
			eng, dir := enginetest.Open(t, "cpu"), modeltest.Write(t, llama)
			c.spoil(t, dir)
			_, err := pretrained.Load(t.Context(), eng, dir)
			wantError(t, err, dir, want)
			if c.is != nil && !errors.Is(err, c.is) {
				t.Errorf("%v is not %v", err, c.is)
			}
			if held, _ := eng.Memory(); held != 0 {
				t.Errorf("the engine still holds %d bytes", held)
			}
		})
	}
}

// Older files call a norm's weights gamma and beta, and those of a model with no head have no prefix.
func TestOtherNamesOfWeights(t *testing.T) {
	dir, texts := modeltest.Write(t, bert), []string{"a text"}
	want, err := load(t, dir).Embed(t.Context(), texts)
	check(t, err)
	older := strings.NewReplacer("bert.", "", "LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta")
	shard(t, dir, func(all []safetensors.Tensor) []safetensors.Tensor {
		for i := range all {
			all[i].Name = older.Replace(all[i].Name)
		}
		return all
	})
	m, err := pretrained.LoadFS(t.Context(), enginetest.Open(t, "cpu"), os.DirFS(dir))
	check(t, err)
	defer m.Close()
	got, err := m.Embed(t.Context(), texts)
	check(t, err)
	near(t, "the embedding", got[0], want[0], 0)
}

// Packed together on each device, texts get what each gets alone on the CPU.
func TestPackedTextsAreKeptApart(t *testing.T) {
	texts := append(randomTexts(60, 30), randomTexts(3, 200)...)
	for name, config := range modeltest.Encoders {
		t.Run(name, func(t *testing.T) {
			dir := modeltest.Write(t, config)
			alone := load(t, dir)
			enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				m := loadOn(t, eng, dir, pretrained.Compile(kiln.Heuristic))
				vectors, err := m.Embed(t.Context(), texts)
				check(t, err)
				labels, err := m.Classify(t.Context(), texts[:9])
				check(t, err)
				for i := range texts {
					want, err := alone.Embed(t.Context(), texts[i:i+1])
					check(t, err)
					near(t, texts[i], vectors[i], want[0], tolerance)
				}
				for i := range labels {
					want, err := alone.Classify(t.Context(), texts[i:i+1])
					check(t, err)
					near(t, texts[i], []float32{labels[i][0].Score}, []float32{want[0][0].Score}, tolerance)
				}
			})
		})
	}
}

func TestLongTextsAreCutAndCounted(t *testing.T) {
	m, texts := load(t, modeltest.Write(t, bert)), []string{"abcdef", "abcdefghij"}
	var usage pretrained.Usage
	got, err := m.Embed(t.Context(), texts, pretrained.MaxLength(8), pretrained.Count(&usage))
	check(t, err)
	near(t, "the text that was cut", got[1], got[0], 1e-6)
	if usage != (pretrained.Usage{Input: 16, Cut: 1}) {
		t.Errorf("the usage is %+v", usage)
	}
	_, err = m.Embed(t.Context(), texts, pretrained.MaxLength(8), pretrained.Whole())
	wantError(t, err, "text 2 has 12 tokens, and the model takes 8")
}

func TestBadInput(t *testing.T) {
	ctx := t.Context()
	encoder, decoder := load(t, modeltest.Write(t, modeltest.Encoders["roberta"])), load(t, modeltest.Write(t, llama))
	second := func(_ any, err error) error { return err }
	generate := func(m *pretrained.Model, prompt pretrained.Prompt, opts ...pretrained.Option) error {
		for _, err := range m.Generate(ctx, prompt, opts...) {
			return err
		}
		return nil
	}
	for want, err := range map[string]error{
		"text 2: ":                second(encoder.Embed(ctx, []string{"a", "\xff"})),
		`no prompt named "query"`: second(encoder.Embed(ctx, nil, pretrained.PromptName("query"))),
		"more than the 318":       second(encoder.Embed(ctx, nil, pretrained.MaxLength(319))),
		"Seed":                    second(encoder.Embed(ctx, nil, pretrained.Seed(1))),
		"has 3 labels":            second(encoder.Score(ctx, nil)),
		"not made for embeddings": second(decoder.Embed(ctx, nil)),
		"has no head":             second(decoder.Classify(ctx, nil)),
		"does not generate":       generate(encoder, pretrained.Text("a")),
		"token 300 is not among":  generate(decoder, pretrained.Tokens([]int32{300})),
		"has no tokens":           generate(decoder, pretrained.Tokens(nil)),
		"zero Prompt":             generate(decoder, pretrained.Prompt{}),
		"TopP":                    generate(decoder, pretrained.Text("a"), pretrained.TopP(2)),
		"has 320 tokens":          generate(decoder, pretrained.Tokens(make([]int32, 320))),
		"room for 320 more":       generate(decoder, pretrained.Text("a"), pretrained.MaxTokens(320)),
	} {
		wantError(t, err, want)
		if !errors.Is(err, pretrained.ErrInput) {
			t.Errorf("%v is not ErrInput", err)
		}
	}
}

func TestHowTextsEnd(t *testing.T) {
	dir, prompt := modeltest.Write(t, llama), pretrained.Ask("Why?")
	m, sampled := load(t, dir), []pretrained.Option{pretrained.TopK(20), pretrained.Seed(5)}
	var usage pretrained.Usage
	full := whole(t, m, prompt, append(sampled, pretrained.Count(&usage))...)
	if full.End != "length" || usage.Input+usage.Output != m.Context() ||
		full.Text != m.Tokenizer().Decode(full.Tokens) {
		t.Fatalf("with no limit, the text is %+v and the usage %+v", full, usage)
	}

	runes := []rune(full.Text)
	stop := string(runes[30:36])
	stopped := whole(t, m, prompt, append(sampled, pretrained.Stop(string(runes[5:8])+"never", stop))...)
	if want, _, _ := strings.Cut(full.Text, stop); stopped.Text != want || stopped.End != "stop" {
		t.Errorf("before %q the text is %+v, want %q", stop, stopped, want)
	}

	end := slices.Index(full.Tokens, full.Tokens[10])
	modeltest.WriteJSON(t, dir, "generation_config.json",
		object{"do_sample": true, "top_k": 20, "eos_token_id": []int32{full.Tokens[end]}})
	own := whole(t, load(t, dir), prompt, pretrained.Seed(5))
	if own.End != "stop" || !slices.Equal(own.Tokens, full.Tokens[:end+1]) ||
		own.Text != m.Tokenizer().Decode(full.Tokens[:end]) {
		t.Errorf("by the model's own defaults the text is %+v, want the tokens %v", own, full.Tokens[:end+1])
	}
}

func TestCloseFreesEverything(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	m := loadOn(t, eng, modeltest.Write(t, llama))
	ctx, cancel := context.WithCancel(t.Context())
	var last error
	for _, last = range m.Generate(ctx, pretrained.Text("a")) {
		cancel()
	}
	cancel()
	if !errors.Is(last, context.Canceled) {
		t.Errorf("a cancelled text ends with %v", last)
	}
	check(t, m.Close())
	for _, last = range m.Generate(t.Context(), pretrained.Text("a")) {
		wantError(t, last, "closed")
	}
	if held, _ := eng.Memory(); held > 1 { // its own flag for failed checks
		t.Errorf("the engine still holds %d bytes", held)
	}
}

func TestDecodersOnAGPU(t *testing.T) {
	eng, dir := enginetest.Open(t, "cuda"), modeltest.Write(t, modeltest.Decoders["llama-biased"])
	prompt, quick := pretrained.Ask("Why is the sky blue?"), pretrained.Compile(kiln.Heuristic)
	want := whole(t, load(t, dir), prompt, pretrained.MaxTokens(20)).Tokens
	exact := loadOn(t, eng, dir, quick, pretrained.Precision(kiln.FP32))
	got := whole(t, exact, prompt, pretrained.MaxTokens(20)).Tokens
	if !slices.Equal(got, want) {
		t.Errorf("in fp32 the tokens are %v, and on the CPU %v", got, want)
	}
	m := loadOn(t, eng, dir, quick)
	got = whole(t, m, prompt, pretrained.MaxTokens(20)).Tokens
	if m.Precision() != kiln.BF16 || len(got) != len(want) || got[0] != want[0] { // later ones may part at a near tie
		t.Errorf("in %v the tokens are %v, and on the CPU %v", m.Precision(), got, want)
	}
}
