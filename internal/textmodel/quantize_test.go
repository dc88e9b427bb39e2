package textmodel_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/safetensors"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
)

// loadInBits loads a model, which is not quantized if bits is 0.
func loadInBits(t *testing.T, eng *kiln.Engine, dir string, bits int) (*textmodel.Model, error) {
	ck, err := (&textmodel.Folder{FS: os.DirFS(dir)}).Read(t.Context())
	if err != nil {
		return nil, err
	}
	if err := ck.Quantize(bits); err != nil {
		return nil, err
	}
	model := textmodel.New(ck, ck.Type)
	return model, ck.LoadModel(t.Context(), eng, model, kiln.Vars(model))
}

func mustLoadInBits(t *testing.T, eng *kiln.Engine, dir string, bits int) *textmodel.Model {
	t.Helper()
	model, err := loadInBits(t, eng, dir, bits)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

// In each family, a quantized model is near the plain one, has no matrix of floats in a block, and trains adapters.
func TestQuantizedFamilies(t *testing.T) {
	configs := maps.Clone(modeltest.Decoders)
	maps.Copy(configs, modeltest.Encoders)
	for name, config := range configs {
		for bits, leastCosine := range map[int]float64{8: 0.999, 4: 0.9} {
			t.Run(fmt.Sprint(name, "/", bits), func(t *testing.T) {
				eng, dir := et.Open(t, "cpu"), modeltest.Write(t, config)
				plain, model := mustLoadInBits(t, eng, dir, 0), mustLoadInBits(t, eng, dir, bits)
				if model.Size() != plain.Size() {
					t.Errorf("it has %d parameters, want %d", model.Size(), plain.Size())
				}
				var first *textmodel.Linear
				for path, layer := range model.Layers {
					if l, ok := layer.(*textmodel.Linear); ok && strings.Contains(path, ".0.") {
						first = l
						if l.Weight != nil {
							t.Errorf("%s is not quantized", path)
						}
					}
				}
				first.Adapt(2)
				out := et.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
					result := func(m *textmodel.Model) kiln.Tensor {
						hidden := m.Hidden(textmodel.Rows{IDs: in[0]})
						if m.Config.Decoder() {
							return m.Logits(hidden)
						}
						return hidden
					}
					x, y := result(model), result(plain)
					gradients := kiln.Grad(x.Sin().Sum(), kiln.Vars(first.Adapter))
					return []kiln.Tensor{
						x.Mul(y).Sum().Div(x.Square().Sum().Mul(y.Square().Sum()).Sqrt()),
						gradients[0].Abs().Max().Add(gradients[1].Abs().Max()),
					}
				}, []*kiln.Array{et.Indexes(1, 300, 2, 12)})
				cosine, gradient := et.Floats(t, out[0])[0], et.Floats(t, out[1])[0]
				if !(cosine > leastCosine && gradient > 0) {
					t.Errorf("the cosine with the plain model is %v, and an adapter's gradient %v", cosine, gradient)
				}
			})
		}
	}
}

// Tuning and exporting rename the weights, as when a bare encoder gets a head and its body a prefix.
func TestRenamedWeightsAreQuantized(t *testing.T) {
	eng := et.Open(t, "cpu")
	dir := modeltest.Write(t, modeltest.Encoders["bert"].With(modeltest.Config{"architectures": []string{"BertModel"}}))
	file := filepath.Join(dir, textmodel.WeightsFile)
	contents, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	tensors, _, err := safetensors.Read(bytes.NewReader(contents))
	if err != nil {
		t.Fatal(err)
	}
	for i := range tensors {
		tensors[i].Name = strings.TrimPrefix(tensors[i].Name, "bert.")
	}
	modeltest.WriteWeights(t, file, tensors)
	ck, err := (&textmodel.Folder{FS: os.DirFS(dir)}).Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := cmp.Or(ck.Quantize(8), ck.SetHead([]string{"a", "b"})); err != nil {
		t.Fatal(err)
	}
	ck.Rename()
	renamed, plain := textmodel.New(ck, ck.Type), mustLoadInBits(t, eng, dir, 8)
	if err := ck.LoadModel(t.Context(), eng, renamed, ck.Stored(renamed)); err != nil {
		t.Fatal(err)
	}
	out := et.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{renamed.Hidden(textmodel.Rows{IDs: in[0]}), plain.Hidden(textmodel.Rows{IDs: in[0]})}
	}, []*kiln.Array{et.Indexes(1, 300, 2, 12)})
	et.Near(t, "the hidden states", out[0], out[1], 0)
}

func TestQuantizingNamesWhatIsWrong(t *testing.T) {
	config := modeltest.Decoders["llama"]
	for want, change := range map[string]modeltest.Config{
		"mlp.down_proj.weight is bf16[64 96] in the file but floats [64 128]": {"intermediate_size": 128},
		"lacks weights that its config.json calls for: model.layers.2.":       {"num_hidden_layers": 3},
	} {
		eng, dir := et.Open(t, "cpu"), modeltest.Write(t, config)
		modeltest.WriteJSON(t, dir, textmodel.ConfigFile, config.With(change))
		_, err := loadInBits(t, eng, dir, 8)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if inUse, _ := eng.Memory(); inUse > 0 {
			t.Errorf("after the error, %d bytes are in use", inUse)
		}
	}
}

// The divergence from the plain model's predictions is the rise in log perplexity that is expected on its own texts.
func TestEightBitsKeepARealDecodersPredictions(t *testing.T) {
	dir := hubtest.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct", func(func(string) bool) []string {
		return []string{textmodel.ConfigFile, "model.safetensors", "tokenizer.json"}
	})
	tok, err := (&textmodel.Folder{FS: os.DirFS(dir)}).Tokenizer(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(filepath.Join("..", "..", "docs", "tutorial.md"))
	if err != nil {
		t.Fatal(err)
	}
	encoding, err := tok.Encode(string(text))
	if err != nil {
		t.Fatal(err)
	}
	const length = 256
	eng := et.Open(t, "cpu")
	plain, model := mustLoadInBits(t, eng, dir, 0), mustLoadInBits(t, eng, dir, 8)
	out := et.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		predict := func(m *textmodel.Model) kiln.Tensor {
			return nn.LogSoftmax(-1).Forward(m.Logits(m.Hidden(textmodel.Rows{IDs: in[0]})))
		}
		want := predict(plain)
		return []kiln.Tensor{want.Sub(predict(model)).Mul(want.Exp()).Sum().Div(length)}
	}, []*kiln.Array{kiln.NewArray(encoding.IDs[:length], 1, length)})
	divergence := et.Floats(t, out[0])[0]
	t.Log("the divergence is", divergence)
	if !(divergence < math.Log(1.01)) {
		t.Errorf("the divergence is %v, which is more than 1%% of perplexity", divergence)
	}
}
