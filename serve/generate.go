package serve

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/tokenizer"
)

// The values at which the parameters that kiln lacks ask for nothing.
var (
	neutralCompletion = map[string]string{
		"n": "1", "best_of": "1", "echo": "false", "suffix": `""`, "logit_bias": "{}",
		"presence_penalty": "0", "frequency_penalty": "0",
	}
	neutralChat = map[string]string{
		"n": "1", "logprobs": "false", "top_logprobs": "0", "logit_bias": "{}", "presence_penalty": "0",
		"frequency_penalty": "0", "tools": "[]", "tool_choice": `"none"`, "response_format": `{"type":"text"}`,
		"store": "false", "modalities": `["text"]`,
	}
	neutralMessage = map[string]string{"refusal": `""`, "annotations": "[]", "tool_calls": "[]"}
)

// completion is a request for a text, by either route.
type completion struct {
	chat, stream, streamUsage bool
	prompt                    pretrained.Prompt
	opts                      []pretrained.Option
}

func add[T any](c *completion, value *T, option func(T) pretrained.Option) {
	if value != nil {
		c.opts = append(c.opts, option(*value))
	}
}

func (c *completion) readSampling(p *params) {
	add(c, bounded(p, "max_tokens", 1, math.MaxInt32), pretrained.MaxTokens)
	add(c, bounded(p, "temperature", 0, 2.0), pretrained.Temperature)
	add(c, bounded(p, "top_k", 0, math.MaxInt32), pretrained.TopK)
	add(c, bounded(p, "top_p", 0, 1.0), pretrained.TopP)
	add(c, bounded(p, "repetition_penalty", 0.01, 100), pretrained.RepetitionPenalty)
	add(c, optional[int64](p, "seed"), func(seed int64) pretrained.Option { return pretrained.Seed(uint64(seed)) })
	c.opts, c.stream = append(c.opts, pretrained.Stop(p.texts("stop")...)), p.flag("stream")
	if given := optional[jsontext.Value](p, "stream_options"); given != nil {
		p.require(c.stream, "stream_options", "has no effect without stream")
		p.nested(*given, "stream_options", map[string]string{"include_obfuscation": "false"}, func(p *params) {
			c.streamUsage = p.flag("include_usage")
		})
	}
}

func (h *handler) complete(ctx context.Context, w *response, p *params) error {
	const usualTokens = 16 // OpenAI's default for this route
	c := completion{opts: []pretrained.Option{pretrained.MaxTokens(usualTokens)}}
	if one := as[[1]jsontext.Value](p, "prompt"); one != nil && one[0].Kind() == '0' {
		p.members["prompt"] = fmt.Appendf(nil, "[%s]", one[0])
	} else if one != nil && one[0].Kind() != 'n' {
		p.members["prompt"] = one[0] // a list of one prompt
	}
	if text := as[string](p, "prompt"); text != nil {
		c.prompt = pretrained.Text(*text)
	} else if ids := p.tokens("prompt"); ids != nil {
		c.prompt = pretrained.Tokens(ids)
	} else {
		p.require(false, "prompt", "must be one string, or one array of token ids: send a request for each prompt")
	}
	c.readSampling(p)
	if err := p.done(neutralCompletion); err != nil {
		return err
	}
	return h.generate(ctx, w, c)
}

func (h *handler) chat(ctx context.Context, w *response, p *params) error {
	var messages []tokenizer.Message
	for i, given := range *cmp.Or(optional[[]jsontext.Value](p, "messages"), new([]jsontext.Value)) {
		p.nested(given, fmt.Sprintf("messages[%d]", i), neutralMessage, func(p *params) {
			messages = append(messages, readMessage(p))
		})
	}
	p.require(len(messages) > 0, "messages", "must have a message")
	var variables []tokenizer.ChatOption
	for name, value := range *cmp.Or(optional[object](p, "chat_template_kwargs"), new(object)) {
		variables = append(variables, tokenizer.Variable(name, value))
	}
	c := completion{chat: true, prompt: pretrained.Chat(messages, variables...)}
	p.require(p.members["max_tokens"] == nil || p.members["max_completion_tokens"] == nil,
		"max_tokens", "cannot be given with max_completion_tokens")
	add(&c, bounded(p, "max_completion_tokens", 1, math.MaxInt32), pretrained.MaxTokens)
	c.readSampling(p)
	if err := p.done(neutralChat); err != nil {
		return err
	}
	return h.generate(ctx, w, c)
}

var roles = map[string]string{"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}

func readMessage(p *params) tokenizer.Message {
	type part struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	role := roles[*cmp.Or(optional[string](p, "role"), new(""))]
	p.require(role != "", "role", "must be system, developer, user or assistant")
	if text := as[string](p, "content"); text != nil {
		return tokenizer.Message{Role: role, Content: *text}
	}
	var texts []string
	parts := *cmp.Or(as[[]part](p, "content"), new([]part))
	for _, part := range parts {
		if part.Type == "text" {
			texts = append(texts, part.Text)
		}
	}
	p.require(len(parts) > 0 && len(texts) == len(parts), "content", "must be a string, or parts of type text")
	return tokenizer.Message{Role: role, Content: strings.Join(texts, "\n")}
}

// reply is a whole answer, or a chunk of a stream.
type reply struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   object   `json:"usage,omitempty"`
}

type choice struct {
	Index    int      `json:"index"`
	Text     *string  `json:"text,omitempty"`
	Message  *message `json:"message,omitempty"`
	Delta    *message `json:"delta,omitempty"`
	Logprobs any      `json:"logprobs"`
	End      *string  `json:"finish_reason"`
}

type message struct {
	Role    string `json:"role,omitempty"`
	Content string `json:"content"`
}

func (c completion) choices(text, end string, first bool) []choice {
	var only choice
	switch {
	case !c.chat:
		only.Text = &text
	case !c.stream:
		only.Message = &message{"assistant", text}
	case first:
		only.Delta = &message{"assistant", text}
	default:
		only.Delta = &message{Content: text}
	}
	if end != "" {
		only.End = &end
	}
	return []choice{only}
}

func (h *handler) generate(ctx context.Context, w *response, c completion) error {
	out := reply{ID: "cmpl-" + rand.Text(), Object: "text_completion", Created: w.began.Unix(), Model: h.name}
	if c.chat {
		out.ID, out.Object = "chat"+out.ID, "chat.completion"
	}
	if c.chat && c.stream {
		out.Object += ".chunk"
	}
	var usage pretrained.Usage
	var whole strings.Builder
	for piece, err := range h.model.Generate(ctx, c.prompt, append(c.opts, pretrained.Count(&usage))...) {
		if err != nil {
			return err
		}
		if usage.Output == len(piece.Tokens) {
			h.metrics.input.Add(float64(usage.Input))
			h.metrics.firstToken.Observe(time.Since(w.began).Seconds())
		}
		h.metrics.output.Add(float64(len(piece.Tokens)))
		switch {
		case !c.stream:
			whole.WriteString(piece.Text)
			out.Choices = c.choices(whole.String(), piece.End, true)
		case piece.Text != "" || piece.End != "":
			out.Choices = c.choices(piece.Text, piece.End, !w.streaming)
			if err := w.event(out); err != nil {
				return err
			}
		}
	}
	out.Usage = object{
		"prompt_tokens": usage.Input, "completion_tokens": usage.Output, "total_tokens": usage.Input + usage.Output,
	}
	if !c.stream {
		return w.json(out)
	}
	if c.streamUsage {
		out.Choices = []choice{}
		if err := w.event(out); err != nil {
			return err
		}
	}
	return w.printf("data: [DONE]\n\n")
}
