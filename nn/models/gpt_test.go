package models_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
)

const gptVocabulary = 23

// livelyGPT has weights under which the next token depends on all the earlier ones.
func livelyGPT(length int, opts ...nn.Option) *models.GPT {
	m := models.NewGPT(gptVocabulary, length, 16, 2, 2, opts...)
	m.Blocks = append(m.Blocks, nn.NewLinear(16, 16), nn.Func(func(x kiln.Tensor) kiln.Tensor { return x.Mul(50) }))
	return m
}

func generate(
	ctx context.Context, g *models.Generator, prompt []int32, seed uint64, n int,
) (tokens []int32, err error) {
	for token, err := range g.Generate(ctx, prompt, seed) {
		tokens = append(tokens, token)
		if err != nil || len(tokens) == n {
			return tokens, err
		}
	}
	return nil, errors.New("the tokens ended with no error")
}

func TestGPTWeightNames(t *testing.T) {
	var got []string
	for name := range kiln.Vars(models.NewGPT(10, 4, 8, 2, 1)).All() {
		got = append(got, name)
	}
	want := []string{"tokens.weight", "positions"}
	for _, layer := range strings.Fields("0.norm1 0.qkv 0.proj 0.mlp.0 0.mlp.1 0.mlp.3 1") {
		want = append(want, "blocks."+layer+".weight", "blocks."+layer+".bias")
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestGPTContinueEqualsForward(t *testing.T) {
	for precision, tolerance := range map[kiln.Precision]float64{
		kiln.FP32: enginetest.TolF32, kiln.BF16: enginetest.TolBF16,
	} {
		t.Run(precision.String(), func(t *testing.T) {
			enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
				m := models.NewGPT(gptVocabulary, 8, 32, 2, 2, nn.Rotary(100))
				tokens := enginetest.Indexes(1, gptVocabulary, 2, 8)
				cache := m.NewCache(2)
				step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
					return []kiln.Tensor{
						m.Continue(cache, in[0].Take(1, in[1]), in[1].At(0, 0)), m.Forward(in[0]).Take(1, in[1]),
					}
				}, kiln.WithPrecision(precision))
				for _, positions := range [][]int{{0, 1, 2, 3, 4}, {5}, {6}, {7}} {
					out := enginetest.Call(t, step, tokens, kiln.NewArray(positions))
					enginetest.Near(t, fmt.Sprint(positions), out[0], out[1], tolerance)
				}
			})
		})
	}
}

func TestGeneratorEqualsForwardPastTheModelsLength(t *testing.T) {
	const length = 8
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		m := livelyGPT(length)
		generator := models.NewGenerator(eng, m, []nn.Option{nn.Temperature(0)})
		uncached := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{m.Forward(in[0]).At(0, 0).Take(0, g.Length(0).Sub(1)).ArgMax(0)}
		}, kiln.Bucket{Sizes: []int{length}, Inputs: map[int]int{0: 1}})
		for _, prompt := range [][]int32{{3}, {5, 1, 4}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}} {
			got, err := generate(t.Context(), generator, prompt, 0, 12)
			if err != nil {
				t.Fatal(err)
			}
			var want []int32
			for text := prompt[max(len(prompt)-length, 0):]; len(want) < len(got); {
				token := int32(enginetest.Floats(t,
					enginetest.Call(t, uncached, kiln.NewArray(text, 1, len(text)))[0])[0])
				want, text = append(want, token), append(slices.Clip(text), token)
				if len(text) > length {
					text = text[len(text)-length/2:]
				}
			}
			if !slices.Equal(got, want) || len(slices.Compact(want)) < 3 {
				t.Errorf("after %v: got %v, want %v, which should vary", prompt, got, want)
			}
		}
	})
}

func TestGeneratorServesManyCallers(t *testing.T) {
	const callers = 16
	tokens := 500
	if testing.Short() {
		tokens = 10
	}
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var traces atomic.Int32
		m := livelyGPT(256)
		m.Blocks = append(m.Blocks, nn.Func(func(x kiln.Tensor) kiln.Tensor { traces.Add(1); return x }))
		generator := models.NewGenerator(eng, m, []nn.Option{nn.TopK(10), nn.TopP(0.95)})
		call := func(caller int) []int32 {
			got, err := generate(t.Context(), generator, slices.Repeat([]int32{int32(caller)}, 1+5*caller),
				uint64(caller), tokens)
			if err != nil {
				t.Error(err)
			}
			return got
		}
		var together [callers][]int32
		var all sync.WaitGroup
		for caller := range callers {
			all.Go(func() { together[caller] = call(caller) })
		}
		all.Wait()
		before, _ := eng.Memory()
		for caller, got := range together {
			if alone := call(caller); !slices.Equal(got, alone) || slices.Equal(got, together[(caller+1)%callers]) {
				t.Errorf("caller %d got %v among others and %v alone, which should be equal, and its own",
					caller, got, alone)
			}
		}
		if after, _ := eng.Memory(); after != before {
			t.Errorf("the engine held %d bytes, and %d after more calls", before, after)
		}
		if traces.Load() != 4 {
			t.Errorf("%d traces, want one for each of the lengths 1, 16, 64 and 256", traces.Load())
		}
	})
}

func TestAPreparedGeneratorCompilesNothingMore(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var traced []int
		m := livelyGPT(64)
		m.Blocks = append(m.Blocks, nn.Func(func(x kiln.Tensor) kiln.Tensor {
			traced = append(traced, x.Shape()[1])
			return x
		}))
		prepared := models.NewGenerator(eng, m, nil)
		if err := prepared.Prepare(t.Context()); err != nil {
			t.Fatal(err)
		}
		slices.Sort(traced)
		if !slices.Equal(traced, []int{1, 16, 64}) {
			t.Fatalf("it traced the lengths %v, want 1, 16 and 64", traced)
		}
		continuations := func(g *models.Generator) (all []int32) {
			for _, length := range []int{1, 9, 62} { // the last outgrows the model
				tokens, err := generate(t.Context(), g, slices.Repeat([]int32{3}, length), 1, 6)
				if err != nil {
					t.Fatal(err)
				}
				all = append(all, tokens...)
			}
			return all
		}
		got := continuations(prepared)
		if len(traced) != 3 {
			t.Errorf("generating traced the lengths %v", traced[3:])
		}
		if want := continuations(models.NewGenerator(eng, m, nil)); !slices.Equal(got, want) {
			t.Errorf("got %v, and %v with no Prepare", got, want)
		}
	})
}

func TestGeneratorErrors(t *testing.T) {
	eng, m := enginetest.Open(t, "cpu"), livelyGPT(4)
	generator := models.NewGenerator(eng, m, nil)
	check := func(ctx context.Context, g *models.Generator, want string, prompt ...int32) {
		t.Helper()
		if _, err := generate(ctx, g, prompt, 0, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	check(t.Context(), generator, "the prompt is empty")
	check(t.Context(), generator, "index 99", 1, 99)
	check(cancelled, generator, "canceled", 1)
	check(t.Context(), models.NewGenerator(eng, m, []nn.Option{nn.Causal()}), "no option Causal", 1)
	check(t.Context(), models.NewGenerator(eng, &models.GPT{}, nil), "T at most 0", 1)
	diverged := livelyGPT(4)
	diverged.Positions = kiln.NewParam(kiln.Float32, kiln.Constant(math.NaN()), 4, 16)
	check(t.Context(), models.NewGenerator(eng, diverged, []nn.Option{nn.TopK(3)}), "scores are NaN", 1)
	if _, err := generate(t.Context(), generator, []int32{1}, 0, 1); err != nil {
		t.Errorf("after the errors: %v", err)
	}
	generator.Close()
	check(t.Context(), generator, "closed", 1)
}
