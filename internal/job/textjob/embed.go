package textjob

import (
	"context"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/pretrained"
	"github.com/kiln/kiln/tokenizer"
)

// Tokenize is kiln tokenize.
type Tokenize struct {
	Network string     `required:"" placeholder:"MODEL" help:"${text_network}"`
	Input   inputFlags `embed:""`
}

// Help gives the long description.
func (*Tokenize) Help() string {
	return `It prints a JSON array of ids for each line, with the special tokens that the model expects.

Example:

  kiln tokenize --network sentence-transformers/all-MiniLM-L6-v2 lines.txt`
}

// Run runs the command.
func (c *Tokenize) Run(ctx context.Context, con *job.Console) error {
	if err := c.Input.check(); err != nil {
		return err
	}
	folder, err := textmodel.Find(ctx, c.Network, con.Log)
	if err != nil {
		return err
	}
	t, err := folder.Tokenizer(ctx)
	if err != nil {
		return err
	}
	var opts []tokenizer.EncodeOption
	if c.Input.MaxLength != nil {
		opts = append(opts, tokenizer.Truncate(*c.Input.MaxLength))
	}
	return c.Input.process(ctx, con, func(w io.Writer, lines []line) (cut int, err error) {
		for _, l := range lines {
			var e tokenizer.Encoding
			if len(l.texts) == 2 {
				e, err = t.EncodePair(l.texts[0], l.texts[1], opts...)
			} else {
				e, err = t.Encode(l.texts[0], opts...)
			}
			if err != nil {
				return 0, fmt.Errorf("%s: %w", l.place, err)
			}
			cut += min(e.Cut, 1)
			if err := printJSON(w, e.IDs); err != nil {
				return 0, err
			}
		}
		return cut, nil
	})
}

// Embed is kiln embed.
type Embed struct {
	Model      modelFlags `embed:""`
	PromptName *string    `placeholder:"NAME" help:"Put one of the model's prompts, such as query, before each text."`
	Input      inputFlags `embed:""`
}

// Help gives the long description.
func (*Embed) Help() string {
	return `It prints a JSON array of numbers for each line, in order, with the model's own pooling and length.

Example:

  kiln embed --network sentence-transformers/all-MiniLM-L6-v2 lines.txt`
}

// Run runs the command.
func (c *Embed) Run(ctx context.Context, con *job.Console) error {
	if err := c.Input.check(); err != nil {
		return err
	}
	var usage pretrained.Usage
	opts := []pretrained.Option{pretrained.Count(&usage)}
	addOption(&opts, c.PromptName, pretrained.PromptName)
	addOption(&opts, c.Input.MaxLength, pretrained.MaxLength)
	return c.Model.Weights.withModel(ctx, c.Model.request(con), func(model *pretrained.Model) error {
		if _, err := model.Embed(ctx, nil, opts...); err != nil { // a fault that is no line's
			return err
		}
		return c.Input.process(ctx, con, func(w io.Writer, lines []line) (int, error) {
			if len(lines[0].texts) == 2 {
				return 0, fmt.Errorf("%s: the line is a pair, and an embedding is of one text", lines[0].place)
			}
			vectors, err := model.Embed(ctx, firstTexts(lines), opts...)
			for i := 0; i < len(vectors) && err == nil; i++ {
				err = printJSON(w, vectors[i])
			}
			return usage.Cut, err
		})
	})
}
