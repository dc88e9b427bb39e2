package textjob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/tokenizer"
)

// Generate is kiln generate.
type Generate struct {
	Model  modelFlags `embed:""`
	Prompt *string    `placeholder:"TEXT" help:"What to answer (default: standard input or, on a terminal, a chat)."`
	System *string    `xor:"raw" placeholder:"TEXT" help:"The system's message, which comes before the prompt."`
	Raw    bool       `xor:"raw" help:"Continue the prompt as it is, with no chat template."`
	JSON   bool       `help:"Print a line of JSON at the end, with the text and the new tokens."`

	MaxTokens   *int     `min:"1" placeholder:"N" help:"Stop after N new tokens."`
	Temperature *float64 `min:"0" max:"1000" placeholder:"T" help:"Higher is more varied, and 0 takes the likeliest."`
	TopK        *int     `min:"0" placeholder:"K" help:"Draw among the K likeliest tokens, or all for 0."`
	TopP        *float64 `min:"0" max:"1" placeholder:"P" help:"Draw among the likeliest tokens that add up to P."`
	Seed        *uint64  `placeholder:"N" help:"Make the draws repeat (default: a new seed)."`
	Stop        []string `sep:"none" placeholder:"TEXT" help:"Stop just before this text. It can be given again."`

	RepetitionPenalty *float64 `min:"0.01" max:"100" placeholder:"X" help:"${text_penalty}"`
	CacheTokens       *int     `min:"1" placeholder:"N" help:"${text_cache}"`
}

// Help gives the long description.
func (*Generate) Help() string {
	return `The text is printed as it is made. The defaults are the model's own, and one with no ` +
		`chat template continues the prompt.

Example:

  kiln generate --network HuggingFaceTB/SmolLM2-135M-Instruct --prompt 'Why is the sky blue?'`
}

// Run runs the command.
func (c *Generate) Run(ctx context.Context, con *job.Console) error {
	var opts []pretrained.Option
	addOption(&opts, c.CacheTokens, pretrained.CacheTokens)
	return c.Model.Weights.withModel(ctx, c.Model.request(con), func(model *pretrained.Model) error {
		var history []tokenizer.Message
		if c.System != nil {
			history = append(history, tokenizer.Message{Role: "system", Content: *c.System})
		}
		if c.Prompt == nil && term.IsTerminal(int(os.Stdin.Fd())) {
			return c.chat(ctx, con, model, history)
		}
		if c.Prompt == nil {
			text, err := readPrompt(ctx)
			if err != nil {
				return err
			}
			c.Prompt = &text
		}
		_, err := c.answer(ctx, con, model, history, *c.Prompt)
		return err
	}, opts...)
}

// readPrompt returns standard input, without the end of its last line.
func readPrompt(ctx context.Context) (string, error) {
	var text []byte
	done := make(chan error, 1)
	go func() {
		var err error
		decoded := transform.NewReader(os.Stdin, unicode.BOMOverride(transform.Nop))
		text, err = io.ReadAll(io.LimitReader(decoded, maxLine))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		if err == nil && len(text) == 0 {
			return "", job.Usagef("standard input is empty: give --prompt")
		} else if len(text) == maxLine {
			return "", fmt.Errorf("standard input has %d MiB or more", maxLine>>20)
		}
		return strings.TrimSuffix(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n"), err
	}
}

// chat answers each line that the user types.
func (c *Generate) chat(
	ctx context.Context, con *job.Console, model *pretrained.Model, history []tokenizer.Message,
) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	lines, opening := make(chan line), len(history)
	go new(inputFlags).read(ctx, lines)
	con.Printf("Type a message and press Enter. Ctrl-D ends the chat.")
	for {
		fmt.Fprint(os.Stderr, "> ")
		typed, err := gather(ctx, lines, 1)
		if len(typed) == 0 {
			con.Printf("")
			return err
		}
		if strings.TrimSpace(typed[0].texts[0]) == "" {
			continue
		}
		longer, err := c.answer(ctx, con, model, history, typed[0].texts[0])
		if errors.Is(err, pretrained.ErrInput) && len(history) > opening {
			con.Printf("%v, so the chat starts afresh", err)
			longer, err = c.answer(ctx, con, model, history[:opening], typed[0].texts[0])
		}
		if err != nil {
			return err
		}
		history = longer
	}
}

// answer prints the model's reply, and returns the conversation with that turn.
func (c *Generate) answer(
	ctx context.Context, con *job.Console, model *pretrained.Model, history []tokenizer.Message, text string,
) ([]tokenizer.Message, error) {
	messages := append(slices.Clone(history), tokenizer.Message{Role: "user", Content: text})
	prompt, raw := pretrained.Chat(messages), c.Raw || c.System == nil && !model.Tokenizer().HasChatTemplate()
	if raw {
		prompt = pretrained.Text(text)
	}
	var reply strings.Builder
	var whole pretrained.Piece
	for piece, err := range model.Generate(ctx, prompt, c.options()...) {
		if err == nil && !c.JSON {
			_, err = io.WriteString(con.Stdout, piece.Text)
		}
		if err != nil {
			return nil, err
		}
		reply.WriteString(piece.Text)
		whole.Tokens, whole.End = append(whole.Tokens, piece.Tokens...), piece.End
	}
	if !raw {
		history = slices.Concat(messages, []tokenizer.Message{{Role: "assistant", Content: reply.String()}})
	}
	if c.JSON {
		return history, printJSON(con.Stdout, struct {
			Text   string  `json:"text"`
			Tokens []int32 `json:"tokens"`
			End    string  `json:"finish_reason"`
		}{reply.String(), whole.Tokens, whole.End})
	}
	_, err := fmt.Fprintln(con.Stdout)
	if whole.End == "length" && c.MaxTokens == nil {
		con.Printf("the text was cut after %d tokens, at the model's limit", len(whole.Tokens))
	}
	return history, err
}

func (c *Generate) options() []pretrained.Option {
	opts := []pretrained.Option{pretrained.Stop(c.Stop...)}
	addOption(&opts, c.MaxTokens, pretrained.MaxTokens)
	addOption(&opts, c.Temperature, pretrained.Temperature)
	addOption(&opts, c.TopK, pretrained.TopK)
	addOption(&opts, c.TopP, pretrained.TopP)
	addOption(&opts, c.RepetitionPenalty, pretrained.RepetitionPenalty)
	addOption(&opts, c.Seed, pretrained.Seed)
	return opts
}
