package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/speechjob"
)

func init() { register[transcribeCommand]("transcribe", "Turn recordings into words.") }

type transcribeCommand struct{ speechjob.Transcribe }

func (c *transcribeCommand) run(ctx context.Context, con *job.Console) error { return c.Run(ctx, con) }

func printErrorRates(w io.Writer, score job.Score, asJSON bool) error {
	t := score.Transcripts
	if !asJSON {
		_, err := fmt.Fprintln(w, t.Summary())
		return err
	}
	return json.NewEncoder(w).Encode(map[string]any{
		"utterances": t.Utterances, "words": t.Words.Length, "wer": t.Words.Rate(), "cer": t.Characters.Rate(),
		"substitutions": t.Words.Substitutions, "insertions": t.Words.Insertions, "deletions": t.Words.Deletions,
		"normalization": t.Normalization, "skipped": score.Skipped,
	})
}
