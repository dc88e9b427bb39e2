package cli

import (
	"context"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/textjob"
)

func init() {
	register[tokenizeCommand]("tokenize", "Turn texts into a pretrained model's token ids.")
	register[embedCommand]("embed", "Turn texts into vectors, with a pretrained model.")
	register[generateCommand]("generate", "Answer a prompt, or chat, with a pretrained model.")
	register[serveCommand]("serve", "Answer OpenAI's API over HTTP, with a pretrained model.")
}

type (
	tokenizeCommand struct{ textjob.Tokenize }
	embedCommand    struct{ textjob.Embed }
	generateCommand struct{ textjob.Generate }
	serveCommand    struct{ textjob.Serve }
)

func (c *tokenizeCommand) run(ctx context.Context, con *job.Console) error { return c.Run(ctx, con) }
func (c *embedCommand) run(ctx context.Context, con *job.Console) error    { return c.Run(ctx, con) }
func (c *generateCommand) run(ctx context.Context, con *job.Console) error { return c.Run(ctx, con) }
func (c *serveCommand) run(ctx context.Context, con *job.Console) error    { return c.Run(ctx, con) }
