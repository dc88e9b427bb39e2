package pretrained_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/tokenizer"
)

const tolerance = 1e-4

type object = map[string]any

// A reference is a running testdata/reference.py.
type reference struct {
	questions *json.Encoder
	answers   *json.Decoder
}

func ask[T any](t *testing.T, r reference, question string, arguments object) (answer T) {
	t.Helper()
	arguments["ask"] = question
	check(t, r.questions.Encode(arguments))
	check(t, r.answers.Decode(&answer))
	return answer
}

// The comparisons share one Python, which is slow to start.
func TestAgainstTransformers(t *testing.T) {
	cmd := exec.Command(hubtest.Python(t), filepath.Join("testdata", "reference.py"))
	cmd.Env, cmd.Stderr = append(os.Environ(), "TRANSFORMERS_VERBOSITY=error"), os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	r := reference{json.NewEncoder(in), json.NewDecoder(out)}
	t.Run("random", func(t *testing.T) {
		r.randomEncoders(t)
		r.randomDecoders(t)
		r.randomEmbedders(t)
	})
	t.Run("real", r.realModels)
	check(t, in.Close())
	check(t, cmd.Wait())
}

func (r reference) writeRandom(t *testing.T, config modeltest.Config, dtype string) string {
	dir := t.TempDir()
	ask[any](t, r, "write_random", object{"folder": dir, "config": config, "dtype": dtype})
	modeltest.WriteTokenizer(t, dir, config)
	return dir
}

func (r reference) randomEncoders(t *testing.T) {
	// Byte 1 is the padding token, which RoBERTa's positions pass over.
	texts := append(randomTexts(6, 60), "", "a\x01b\x01c", strings.Repeat("far apart ", 25))
	for name, config := range modeltest.Encoders {
		t.Run(name, func(t *testing.T) { r.compareLabels(t, r.writeRandom(t, config, "float32"), texts) })
	}
}

func (r reference) randomDecoders(t *testing.T) {
	ids, _ := kiln.Data[int32](enginetest.Indexes(1, 300, 150))
	for i, name := range slices.Sorted(maps.Keys(modeltest.Decoders)) {
		t.Run(name, func(t *testing.T) {
			dir := r.writeRandom(t, modeltest.Decoders[name], []string{"float32", "bfloat16", "float16"}[i%3])
			want := r.compareTokens(t, dir, ids, 1+0.3*float64(i%2), true)
			enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				near(t, "the logits", logits(t, eng, dir, ids), want, tolerance)
				near(t, "the logits through the cache", pagedLogits(t, eng, dir, ids), want, tolerance)
			})
			modeltest.WriteJSON(t, dir, "config.json", modeltest.Decoders[name])
			older := logits(t, enginetest.Open(t, "cpu"), dir, ids)
			near(t, "the logits, by the older config.json", older, want, tolerance)
		})
	}
}

func loadDecoder(t *testing.T, eng *kiln.Engine, dir string) *textmodel.Model {
	ck, err := (&textmodel.Folder{FS: os.DirFS(dir)}).Read(t.Context())
	check(t, err)
	model := textmodel.New(ck, ck.Type)
	check(t, ck.Load(t.Context(), eng, kiln.Vars(model)))
	return model
}

func logits(t *testing.T, eng *kiln.Engine, dir string, ids []int32) []float32 {
	model := loadDecoder(t, eng, dir)
	values, err := kiln.Data[float32](enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.Logits(model.Hidden(textmodel.Rows{IDs: in[0]}))}
	}, []*kiln.Array{kiln.NewArray(ids, 1, len(ids))})[0])
	check(t, err)
	return values
}

// pagedLogits feeds most tokens as one chunk, and the last one at a time, into shuffled places of a cache.
func pagedLogits(t *testing.T, eng *kiln.Engine, dir string, ids []int32) (all []float32) {
	const capacity, single = 256, 10
	model := loadDecoder(t, eng, dir)
	places := kiln.NewArray(rand.New(rand.NewPCG(1, 1)).Perm(capacity), 1, capacity).Cast(kiln.Int32)
	caches := model.NewCaches(capacity)
	step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.Logits(model.Continue(in[0], in[1], in[2], caches))}
	})
	for first, end := 0, len(ids)-single; end <= len(ids); first, end = end, end+1 {
		tokens, position := kiln.NewArray(ids[first:end], 1, end-first), kiln.NewArray([]int32{int32(first)})
		values, err := kiln.Data[float32](enginetest.Call(t, step, tokens, position, places)[0])
		check(t, err)
		all = append(all, values...)
	}
	return all
}

func (r reference) randomEmbedders(t *testing.T) {
	for name, c := range map[string]struct {
		config  modeltest.Config
		pooling []string
	}{
		"every pooling": {
			modeltest.Encoders["bert"], []string{"max", "cls", "mean", "mean_sqrt_len_tokens", "weightedmean"},
		},
		"a decoder's last token": {modeltest.Decoders["qwen3"], []string{"lasttoken"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir, source := t.TempDir(), r.writeRandom(t, c.config, "float32")
			check(t, os.Remove(filepath.Join(source, "tokenizer_config.json")))
			modeltest.WriteJSON(t, source, "tokenizer_config.json",
				object{"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "</s>"})
			ask[any](t, r, "write_embedder", object{"source": source, "folder": dir, "pooling": c.pooling})
			r.compareEmbeddings(t, dir, randomTexts(12, 80))
		})
	}
}

var sentences = []string{
	"The kiln cools overnight.", "", "  spaces around  ", "Ünïcödé, 日本語 and 🙂 in one line", "x",
	"I can't say that I loved it, but I didn't hate it either.", "A <pad> and a [SEP], spelled out.",
	"func main() { fmt.Println(1e-4) }", strings.Repeat("Glaze runs when the kiln is too hot. ", 70),
}

func (r reference) realModels(t *testing.T) {
	each := func(compare func(t *testing.T, repo string), repos ...string) {
		for _, repo := range repos {
			t.Run(repo, func(t *testing.T) {
				hubtest.Model(t, repo, func(func(string) bool) []string { return []string{"model.safetensors"} })
				compare(t, repo)
			})
		}
	}
	each(func(t *testing.T, repo string) { r.compareEmbeddings(t, repo, sentences) },
		"sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2")
	each(func(t *testing.T, repo string) { r.compareLabels(t, repo, sentences) },
		"distilbert/distilbert-base-uncased-finetuned-sst-2-english")
	each(func(t *testing.T, repo string) {
		var pairs [][2]string
		for _, passage := range sentences {
			pairs = append(pairs, [2]string{"When does the kiln cool?", passage + "."})
		}
		got, err := load(t, repo).Score(t.Context(), pairs)
		check(t, err)
		near(t, "the scores", got, ask[[]float32](t, r, "score", object{"model": repo, "pairs": pairs}), tolerance)
	}, "cross-encoder/ms-marco-MiniLM-L6-v2")
	each(func(t *testing.T, repo string) {
		tok, err := tokenizer.Load(os.DirFS(hubtest.Model(t, repo, tokenizer.Files)))
		check(t, err)
		e, err := tok.Encode("In 1871 the potters of the valley")
		if tok.HasChatTemplate() {
			e.IDs, err = tok.EncodePrompt([]tokenizer.Message{{Role: "user", Content: "Why is the sky blue?"}})
		}
		check(t, err)
		r.compareTokens(t, repo, e.IDs, 1, false)
	}, "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
}

func (r reference) compareEmbeddings(t *testing.T, model string, texts []string) {
	got, err := load(t, model).Embed(t.Context(), texts)
	check(t, err)
	want := ask[[][]float32](t, r, "embed", object{"model": model, "texts": texts})
	for i := range texts {
		near(t, fmt.Sprintf("the embedding of %.40q", texts[i]), got[i], want[i], tolerance)
	}
}

func (r reference) compareLabels(t *testing.T, model string, texts []string) {
	want := ask[[]map[string]float32](t, r, "classify", object{"model": model, "texts": texts})
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		got, err := loadOn(t, eng, model, pretrained.Precision(kiln.FP32)).Classify(t.Context(), texts)
		check(t, err)
		for i := range texts {
			var ours, theirs []float32
			for _, label := range got[i] {
				ours, theirs = append(ours, label.Score), append(theirs, want[i][label.Name])
			}
			near(t, fmt.Sprintf("the labels of %.40q", texts[i]), ours, theirs, tolerance)
		}
	})
}

// compareTokens compares 40 greedy tokens, and returns transformers' logits for the prompt.
func (r reference) compareTokens(t *testing.T, model string, ids []int32, penalty float64, logits bool) []float32 {
	const count = 40
	got := whole(t, load(t, model), pretrained.Tokens(ids),
		pretrained.MaxTokens(count), pretrained.RepetitionPenalty(penalty))
	want := ask[struct {
		Tokens []int32
		Logits []float32
	}](t, r, "decode", object{"model": model, "ids": ids, "count": count, "penalty": penalty, "logits": logits})
	if len(got.Tokens) != count || !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("the tokens are\n%v, want\n%v", got.Tokens, want.Tokens)
	}
	return want.Logits
}
