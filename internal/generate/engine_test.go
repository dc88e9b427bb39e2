package generate

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/modeltest"
	"github.com/kiln/kiln/internal/textmodel"
)

func start(t *testing.T, eng *kiln.Engine, settings Settings) (*Engine, *textmodel.Model) {
	ck, err := (&textmodel.Folder{FS: os.DirFS(modeltest.Write(t, modeltest.Decoders["llama"]))}).Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	model := textmodel.New(ck, ck.Type)
	if err := ck.Load(t.Context(), eng, kiln.Vars(model)); err != nil {
		t.Fatal(err)
	}
	settings.Compile = []kiln.CompileOption{kiln.Heuristic}
	e := New(eng, model, settings)
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e, model
}

// read returns a request's tokens, and leaves after most of them.
func read(t *testing.T, e *Engine, req Request, most int) (tokens []int32, err error) {
	for token, err := range e.Generate(t.Context(), req) {
		if err != nil {
			return tokens, err
		}
		tokens = append(tokens, token)
		if len(tokens) == most {
			break
		}
	}
	return tokens, nil
}

// The cache holds few of the requests at once, so that many give their pages back and start again.
func TestRequestsGetWhatTheyGetAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alone, _ := start(t, enginetest.Open(t, "cpu"), Settings{})
	requests, want := make([]Request, 40), make([][]int32, 40)
	for i := range requests {
		prompt, _ := kiln.Data[int32](enginetest.Indexes(i, 300, 1+random.IntN(1+random.IntN(100))))
		requests[i] = Request{Prompt: prompt, MaxTokens: 1 + random.IntN(60), End: []int32{7, 8, 9}, Sampling: Sampling{
			Temperature: float64(i % 2), TopK: 5 * (i % 3), TopP: 1 - 0.2*float64(i%5/3),
			Penalty: 1 + 0.5*float64(i%7/5), Seed: uint64(i),
		}}
	}
	requests[0].Prompt, requests[0].MaxTokens, requests[0].End = make([]int32, 140), 20, nil // it fills the cache
	for i := range requests {
		var err error
		want[i], err = read(t, alone, requests[i], -1)
		if err != nil {
			t.Fatal(err)
		}
	}
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for ahead := range 2 {
			e, _ := start(t, eng, Settings{Batch: 6, Places: 160, Chunk: 32, ahead: ahead})
			var callers sync.WaitGroup
			for i, req := range requests {
				callers.Go(func() {
					most, want := -1, want[i]
					if i%4 == 3 {
						most, want = (len(want)+1)/2, want[:(len(want)+1)/2]
					}
					got, err := read(t, e, req, most)
					if err != nil || !slices.Equal(got, want) {
						t.Errorf("%d ahead: request %d gave %v and %v, want %v", ahead, i, got, err, want)
					}
				})
			}
			callers.Wait()
			if got, err := read(t, e, requests[0], -1); err != nil || !slices.Equal(got, want[0]) {
				t.Errorf("%d ahead: the request that needs every page gave %v and %v", ahead, got, err)
			}
		}
	})
}

func TestScoresThatAreNotNumbers(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	e, model := start(t, eng, Settings{ahead: 1})
	table := model.Layers["model.embed_tokens.weight"].(*kiln.Var)
	values := enginetest.Floats(t, enginetest.Random(1, table.Shape()...))
	values[299*model.Config.Width] = math.NaN()
	if err := eng.Set(table, kiln.NewArray(values, table.Shape()...)); err != nil {
		t.Fatal(err)
	}
	req := Request{Prompt: []int32{1, 2, 299}, MaxTokens: 3, Sampling: Sampling{TopP: 1, Penalty: 1}}
	if got, err := read(t, e, req, -1); err == nil || got != nil {
		t.Errorf("got %v and %v, want only an error", got, err)
	}
	req.Prompt = []int32{1}
	if got, err := read(t, e, req, -1); err != nil || len(got) != 3 {
		t.Errorf("the next request, in the same pages, gave %v and %v", got, err)
	}
}

// probabilities samples by sorting.
func probabilities(scores []float64, s Sampling) []float64 {
	order := make([]int, len(scores))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	order = order[:min(cmp.Or(s.TopK, len(order)), len(order))]
	weights, total, kept := make([]float64, len(scores)), 0.0, 0.0
	weight := func(i int) float64 { return math.Exp((scores[i] - scores[order[0]]) / s.Temperature) }
	for _, i := range order {
		total += weight(i)
	}
	for _, i := range order {
		if kept == 0 || kept < s.TopP*total {
			weights[i], kept = weight(i), kept+weight(i)
		}
	}
	for i := range weights {
		weights[i] /= kept
	}
	return weights
}

// Evenly spaced draws must fall on each token in proportion to its probability.
func TestSamplingMatchesASort(t *testing.T) {
	const draws, tokens = 1000, 60
	scores := enginetest.Random(1, 1, tokens)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		all := stages{random: true, topK: true, topP: true}
		choose := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{all.choose(in[0].Broadcast(draws, tokens), kiln.Tensor{}, in[1])}
		})
		for _, s := range []Sampling{
			{Temperature: 1, TopP: 1}, {Temperature: 0.01, TopP: 1}, {Temperature: 2, TopK: 7, TopP: 1},
			{Temperature: 0.7, TopP: 0.6}, {Temperature: 1.5, TopK: 20, TopP: 0.8}, {Temperature: 1, TopP: 0},
			{Temperature: 1000, TopP: 0.5}, {Temperature: 1, TopK: 1000, TopP: 1},
		} {
			s.Penalty = 1
			table, shares := make([]float32, draws*samplingColumns), make([]float64, tokens)
			for i := range draws {
				table[i*samplingColumns+uniformColumn] = (float32(i) + 0.5) / draws
				s.write(table[i*samplingColumns:], new(stages))
			}
			chosen := enginetest.Call(t, choose, scores, kiln.NewArray(table, draws, samplingColumns))[0]
			for _, token := range enginetest.Floats(t, chosen) {
				shares[int(token)] += 1.0 / draws
			}
			want := probabilities(enginetest.Floats(t, scores), s)
			enginetest.Near(t, fmt.Sprintf("%+v", s), kiln.NewArray(shares), kiln.NewArray(want), 1.01/draws)
		}
	})
}
