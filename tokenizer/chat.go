package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/ardanlabs/jinja"
	"github.com/go-json-experiment/json"
)

// A Message is one turn of a conversation.
type Message struct {
	Role    string `json:"role"` // "system", "user" or "assistant", or another that the model's template knows
	Content string `json:"content"`
}

// A ChatOption gives a chat template more than the messages.
type ChatOption func(variables map[string]any)

// Variable sets one of a template's own variables, such as "enable_thinking" or "date_string", to a value that can be
// written as JSON.
func Variable(name string, value any) ChatOption {
	return func(variables map[string]any) { variables[name] = value }
}

// HasChatTemplate reports whether the model came with a chat template.
func (t *Tokenizer) HasChatTemplate() bool { return t.chat != nil }

// EncodePrompt returns a conversation followed by the opening of the assistant's next turn, for the model to continue.
// The template supplies all the special tokens. As in [Tokenizer.Encode], a message can spell one out.
func (t *Tokenizer) EncodePrompt(messages []Message, options ...ChatOption) ([]int32, error) {
	render, err := t.renderer(messages, options)
	if err != nil {
		return nil, err
	}
	text, _, err := render(messages, true)
	if err != nil {
		return nil, err
	}
	return t.tokenize(text, true)
}

// EncodeChat returns a finished conversation, to train on. For each id, assistant says whether the model is to produce
// it: whether it lies between the opening of one of the assistant's turns and the token that ends the turn, which
// counts too. If the template has {% generation %} blocks, they decide instead.
func (t *Tokenizer) EncodeChat(messages []Message, options ...ChatOption) (ids []int32, assistant []bool, err error) {
	render, err := t.renderer(messages, options)
	if err != nil {
		return nil, nil, err
	}
	text, turns, err := render(messages, false)
	if err != nil {
		return nil, nil, err
	}
	ids, err = t.tokenize(text, true)
	if err == nil && turns == nil {
		turns, err = t.findTurns(render, messages, text)
	}
	if err == nil {
		assistant, err = t.tokensWithin(turns, text, ids)
	}
	if err != nil {
		return nil, nil, err
	}
	return ids, assistant, nil
}

// A renderer lays out messages, with the opening of the assistant's next turn if prompt is set. It also returns where
// the template's generation blocks are in the text.
type renderer func(messages []Message, prompt bool) (text string, generated []span, err error)

func (t *Tokenizer) renderer(messages []Message, options []ChatOption) (renderer, error) {
	if t.chat == nil {
		return nil, errors.New("the model has no chat template")
	}
	template, err := t.chat()
	if err != nil {
		return nil, err
	}
	if len(messages) == 0 {
		return nil, errors.New("the conversation has no messages")
	}
	for i, m := range messages {
		if m.Role == "" {
			return nil, fmt.Errorf("message %d has no role", i+1)
		}
		if err := errors.Join(checkText(m.Role), checkText(m.Content)); err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	variables := map[string]jinja.Value{"tools": jinja.None(), "documents": jinja.None()}
	for role, token := range t.roles {
		variables[role] = jinja.NewString(token)
	}
	given := map[string]any{}
	for _, option := range options {
		if option != nil {
			option(given)
		}
	}
	for name, value := range given {
		if name == "messages" || name == "add_generation_prompt" {
			return nil, fmt.Errorf("the template's variable %q cannot be set", name)
		}
		variables[name], err = templateValue(value)
		if err != nil {
			return nil, fmt.Errorf("the template's variable %q: %w", name, err)
		}
	}
	return func(messages []Message, prompt bool) (string, []span, error) {
		return template.render(variables, messages, prompt)
	}, nil
}

// findChatTemplate returns a function that compiles the folder's template once, or nil if it has none.
func findChatTemplate(folder fs.FS, c *config) (func() (*chatTemplate, error), error) {
	text, err := readText(folder, chatFile)
	place, source := chatFile, string(text)
	if errors.Is(err, fs.ErrNotExist) {
		place = configFile + ": chat_template"
		source, err = c.chatTemplate()
		if source == "" {
			return nil, err
		}
	}
	if err != nil {
		return nil, err
	}
	return sync.OnceValues(func() (*chatTemplate, error) { return compileChatTemplate(place, source) }), nil
}

// chatTemplate returns the one template, or the default among several.
func (c *config) chatTemplate() (source string, err error) {
	if isNull(c.ChatTemplate) || json.Unmarshal(c.ChatTemplate, &source) == nil {
		return source, nil
	}
	var list []struct {
		Name     string `json:"name"`
		Template string `json:"template"`
	}
	if json.Unmarshal(c.ChatTemplate, &list) != nil {
		return "", fmt.Errorf(`%s: "chat_template" is neither a string nor a list of named templates`, configFile)
	}
	for _, named := range list {
		if named.Name == "default" {
			source = named.Template
		}
	}
	return source, nil
}
