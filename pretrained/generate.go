package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/generate"
	"github.com/kiln/kiln/tokenizer"
)

// A Prompt is what a model continues. [Ask], [Chat], [Text] and [Tokens] make one.
type Prompt struct {
	encode func(*tokenizer.Tokenizer) ([]int32, error)
	chat   bool
}

// Ask is a [Chat] of one message from the user.
func Ask(question string) Prompt { return Chat([]tokenizer.Message{{Role: "user", Content: question}}) }

// Chat is a conversation, laid out by the model's chat template, for the assistant to answer.
func Chat(messages []tokenizer.Message, opts ...tokenizer.ChatOption) Prompt {
	messages = slices.Clone(messages)
	return Prompt{chat: true, encode: func(t *tokenizer.Tokenizer) ([]int32, error) {
		return t.EncodePrompt(messages, opts...)
	}}
}

// Text is the start of a text, with no chat template. An empty one is the token that starts a text.
func Text(text string) Prompt {
	return Prompt{encode: func(t *tokenizer.Tokenizer) ([]int32, error) {
		e, err := t.Encode(text)
		if start, ok := t.Special("bos"); ok && len(e.IDs) == 0 {
			return []int32{start}, err
		}
		return e.IDs, err
	}}
}

// Tokens is the start of a text, as the model's own ids. Nothing is added to them.
func Tokens(ids []int32) Prompt {
	ids = slices.Clone(ids)
	return Prompt{encode: func(*tokenizer.Tokenizer) ([]int32, error) { return ids, nil }}
}

// Piece is the next part of a generated text.
type Piece struct {
	Text   string  // whole characters, or none
	Tokens []int32 // those drawn since the piece before, with any that ended the text
	// End is empty until the last piece. There it is "length" if the text ran out of tokens, and otherwise "stop".
	End string
}

// Generate yields the continuation of a prompt as it is made, and then stops; or it yields one error. Leaving the loop,
// or the end of the context, frees the text's place in the batch. A prompt that leaves no room in [Model.Context] for
// its [MaxTokens] is refused.
//
// Its options are [MaxTokens], [Temperature], [TopK], [TopP], [RepetitionPenalty], [Seed], [Stop] and [Count].
func (m *Model) Generate(ctx context.Context, prompt Prompt, opts ...Option) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		c, err := parse("Generate", opts,
			"MaxTokens", "Temperature", "TopK", "TopP", "RepetitionPenalty", "Seed", "Stop", "Count")
		var req generate.Request
		if err == nil {
			req, err = m.request(prompt, c)
		}
		if err != nil {
			yield(Piece{}, err)
			return
		}
		c.usage.Input = len(req.Prompt)
		stream, stops := m.tokenizer.NewStream(), stopper{stops: c.stop}
		if !prompt.chat { // so that a space at the start of the continuation is kept
			for _, id := range req.Prompt {
				stream.Add(id)
			}
		}
		var piece Piece
		for token, err := range m.generator.Generate(ctx, req) {
			if err != nil {
				yield(Piece{}, err)
				return
			}
			c.usage.Output++
			piece.Tokens = append(piece.Tokens, token)
			if slices.Contains(req.End, token) {
				piece.Text, piece.End = stream.Flush(), "stop"
			} else if c.usage.Output == req.MaxTokens {
				piece.Text, piece.End = stream.Add(token)+stream.Flush(), "length"
			} else {
				piece.Text = stream.Add(token)
			}
			stops.filter(&piece)
			if piece.End != "" {
				break
			}
			if !yield(piece, nil) {
				return
			}
			piece = Piece{}
		}
		yield(piece, nil)
	}
}

func (m *Model) request(prompt Prompt, c config) (req generate.Request, err error) {
	switch {
	case m.generator == nil:
		return req, inputf("%s does not generate text", m.name)
	case prompt.encode == nil:
		return req, inputf("the prompt is the zero Prompt")
	case prompt.chat && !m.tokenizer.HasChatTemplate():
		return req, inputf("%s has no chat template, so it can only continue a text", m.name)
	}
	req.Prompt, err = prompt.encode(m.tokenizer)
	if err == nil && len(req.Prompt) == 0 {
		err = errors.New("it has no tokens")
	}
	if err := cmp.Or(err, m.checkIDs(req.Prompt)); err != nil {
		return req, inputf("the prompt: %w", err)
	}
	own, room := m.checkpoint.Generation, m.Context()-len(req.Prompt)
	if room < max(c.maxTokens, 1) {
		limit := "the model's context"
		if m.Context() < m.net.Config.Context() {
			limit = fmt.Sprintf("the model's context of %d is cut to its cache, which", m.net.Config.Context())
		}
		return req, inputf("the prompt has %d tokens and needs room for %d more, but %s is %d tokens",
			len(req.Prompt), max(c.maxTokens, 1), limit, m.Context())
	}
	req.MaxTokens, req.End = min(cmp.Or(c.maxTokens, own.MaxTokens, room), room), own.End
	if end, ok := m.tokenizer.Special("eos"); ok && prompt.chat {
		req.End = append(slices.Clone(req.End), end)
	}
	if !own.Sample && c.topK == nil && c.topP == nil {
		own.Temperature = 0
	}
	req.Sampling = generate.Sampling{
		Temperature: *cmp.Or(c.temperature, &own.Temperature), TopK: *cmp.Or(c.topK, &own.TopK),
		TopP: *cmp.Or(c.topP, &own.TopP), Penalty: *cmp.Or(c.penalty, &own.Penalty),
		Seed: *cmp.Or(c.seed, new(rand.Uint64())),
	}
	return req, nil
}

// stopper ends a text at the first of some strings.
type stopper struct {
	stops []string
	held  string // what may be the start of one
}

// filter leaves in a piece the text that is sure to come before any stop string, and ends it at one.
func (s *stopper) filter(piece *Piece) {
	text := s.held + piece.Text
	sure := len(text)
	for _, stop := range s.stops {
		if at := strings.Index(text, stop); at >= 0 {
			sure, piece.End = min(sure, at), "stop"
		}
	}
	for at := 0; at < sure && piece.End == ""; at++ {
		if slices.ContainsFunc(s.stops, func(stop string) bool { return strings.HasPrefix(stop, text[at:]) }) {
			sure = at
		}
	}
	piece.Text, s.held = text[:sure], text[sure:]
}
