//go:build !race

// The client is large, and slow to compile a second time for the race detector.

package serve_test

import (
	"errors"
	"math"
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/serve"
	"github.com/kiln/kiln/tokenizer"
)

func newClient(t *testing.T, model *pretrained.Model) openai.Client {
	server := listen(t, model, serve.Key("key"))
	return openai.NewClient(option.WithBaseURL(server.URL+"/v1"), option.WithAPIKey("key"), option.WithMaxRetries(0))
}

func TestClientChats(t *testing.T) {
	model, ctx := load(t, "cpu", llama), t.Context()
	client := newClient(t, model)
	want := generated(t, model, pretrained.Chat([]tokenizer.Message{
		{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Why?"},
	}), pretrained.MaxTokens(30), pretrained.Temperature(0.8), pretrained.TopP(0.9), pretrained.Seed(7))
	params := openai.ChatCompletionNewParams{
		Model: "org/tiny",
		Messages: []openai.ChatCompletionMessageParamUnion{
			openai.SystemMessage("Be brief."), openai.UserMessage("Why?"),
		},
		MaxCompletionTokens: openai.Int(30), Temperature: openai.Float(0.8), TopP: openai.Float(0.9),
		Seed: openai.Int(7),
	}
	whole, err := client.Chat.Completions.New(ctx, params)
	check(t, err)

	streamed, sum := params, openai.ChatCompletionAccumulator{}
	streamed.StreamOptions.IncludeUsage = openai.Bool(true)
	chunks := client.Chat.Completions.NewStreaming(ctx, streamed)
	for chunks.Next() {
		sum.AddChunk(chunks.Current())
	}
	check(t, chunks.Err())
	for _, got := range []*openai.ChatCompletion{whole, &sum.ChatCompletion} {
		choice := got.Choices[0]
		if choice.Message.Content != want || choice.FinishReason != "length" || got.Usage.CompletionTokens != 30 {
			t.Errorf("got %+v, want %q", got, want)
		}
	}

	params.Messages = append(params.Messages, whole.Choices[0].Message.ToParam(), openai.UserMessage("And?"))
	_, err = client.Chat.Completions.New(ctx, params)
	check(t, err)
	params.PresencePenalty = openai.Float(1)
	_, err = client.Chat.Completions.New(ctx, params)
	refusal, _ := errors.AsType[*openai.Error](err)
	if refusal == nil || refusal.StatusCode != http.StatusBadRequest || refusal.Param != "presence_penalty" {
		t.Errorf("a parameter that kiln lacks gave %v", err)
	}
}

func TestClientCompletes(t *testing.T) {
	model := load(t, "cpu", llama)
	client, want := newClient(t, model), generated(t, model, pretrained.Text("Once"), pretrained.MaxTokens(16))
	params := openai.CompletionNewParams{Model: "org/tiny"}
	params.Prompt.OfString = openai.String("Once")
	whole, err := client.Completions.New(t.Context(), params)
	check(t, err)
	streamed, chunks := "", client.Completions.NewStreaming(t.Context(), params)
	for chunks.Next() {
		streamed += chunks.Current().Choices[0].Text
	}
	check(t, chunks.Err())
	if whole.Choices[0].Text != want || streamed != want || whole.Usage.TotalTokens != 20 {
		t.Errorf("got %+v and %q, want %q", whole, streamed, want)
	}
}

func TestClientEmbedsAndListsModels(t *testing.T) {
	model, ctx := load(t, "cpu", bert), t.Context()
	client, params := newClient(t, model), openai.EmbeddingNewParams{Model: "org/tiny"}
	params.Input.OfArrayOfStrings = []string{"a", "a longer text"}
	want, err := model.Embed(ctx, params.Input.OfArrayOfStrings)
	check(t, err)
	got, err := client.Embeddings.New(ctx, params)
	check(t, err)
	params.Dimensions = openai.Int(1)
	short, err := client.Embeddings.New(ctx, params)
	check(t, err)
	for i := range want {
		norm := 0.0
		for j, x := range want[i] {
			norm = math.Hypot(norm, float64(x))
			if float32(got.Data[i].Embedding[j]) != x {
				t.Fatalf("embedding %d is %v, want %v", i, got.Data[i].Embedding, want[i])
			}
		}
		if v := short.Data[i].Embedding; len(v) != 1 || !(math.Abs(math.Abs(v[0])-norm) < 1e-4) {
			t.Errorf("in one dimension embedding %d is %v, want the norm %v", i, v, norm)
		}
	}

	list, err := client.Models.List(ctx)
	check(t, err)
	one, err := client.Models.Get(ctx, "org/tiny")
	check(t, err)
	if len(list.Data) != 1 || list.Data[0].ID != "org/tiny" || one.ID != "org/tiny" {
		t.Errorf("the models are %+v and %+v", list.Data, one)
	}
}
