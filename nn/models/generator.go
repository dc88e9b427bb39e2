package models

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Generator continues prompts with a [GPT], for any number of goroutines at once. Each call has its own cache and its
// own random numbers, so it gets what it would get alone. All share one program, compiled for a few lengths.
type Generator struct {
	engine  *kiln.Engine
	program *kiln.Program // from tokens [1, T], their offset and a draw, to the next token
	cache   *kiln.VarSet
	length  int
}

// NewGenerator returns a generator that picks each token by [nn.Sample] with the sampling options, which may be nil.
func NewGenerator(eng *kiln.Engine, m *GPT, sampling []nn.Option, opts ...kiln.CompileOption) *Generator {
	cache, sampling := m.NewCache(1), slices.Clip(slices.Clone(sampling))
	sizes := []int{max(m.length(), 1)}
	for sizes[0] >= 64 {
		sizes = slices.Insert(sizes, 0, sizes[0]/4)
	}
	lengths := kiln.Bucket{Sizes: slices.Compact(slices.Insert(sizes, 0, 1)), Inputs: map[int]int{0: 1}}
	program := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		last := m.features(cache, in[0], in[1]).Squeeze(0).Take(0, g.Length(0).Sub(1))
		return []kiln.Tensor{nn.Sample(m.scores(last), append(sampling, nn.Draws(in[2]))...)}
	}, append([]kiln.CompileOption{lengths}, opts...)...)
	return &Generator{eng, program, kiln.Vars(cache), m.length()}
}

// Prepare compiles all that [Generator.Generate] can need, which otherwise happens when it is first needed.
func (g *Generator) Prepare(ctx context.Context) error {
	return g.program.Prepare(ctx, generatorInputs([]int32{0}, 0, 0)...)
}

// Generate yields the tokens that follow a prompt, until the loop over them is left or there is an error, the context's
// included. The prompt must not be empty. The same seed gives the same tokens.
//
// The model sees as much of the end of the prompt as its length allows. Whenever the text outgrows that length,
// it starts again from the latest half.
func (g *Generator) Generate(ctx context.Context, prompt []int32, seed uint64) iter.Seq2[int32, error] {
	return func(yield func(int32, error) bool) {
		if len(prompt) == 0 {
			yield(0, errors.New("the prompt is empty"))
			return
		}
		state, err := g.engine.NewState(g.cache)
		if err != nil {
			yield(0, err)
			return
		}
		defer state.Close()
		random := rand.New(rand.NewPCG(seed, 0))
		text, cached := slices.Clone(prompt[max(len(prompt)-g.length, 0):]), 0
		for {
			token, err := g.next(ctx, state, generatorInputs(text[cached:], cached, random.Float32()))
			if !yield(token, err) || err != nil {
				return
			}
			text, cached = append(text, token), len(text)
			if len(text) > g.length {
				text, cached = text[len(text)-(g.length+1)/2:], 0
			}
		}
	}
}

// Close releases the program. Closing the engine does so too.
func (g *Generator) Close() { g.program.Close() }

func generatorInputs(tokens []int32, offset int, draw float32) []*kiln.Array {
	return []*kiln.Array{kiln.NewArray(tokens, 1, len(tokens)), kiln.Scalar(int32(offset)), kiln.Scalar(draw)}
}

func (g *Generator) next(ctx context.Context, state *kiln.State, in []*kiln.Array) (int32, error) {
	out, err := g.program.RunWith(ctx, state, in...)
	if err != nil {
		return 0, err
	}
	token, err := out[0].Float()
	if token < 0 {
		err = errors.New("the model's scores are NaN or infinite")
	}
	return int32(token), errors.Join(err, out[0].Free())
}
