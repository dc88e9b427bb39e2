package speechjob

import (
	"context"
	"fmt"
	"time"

	"github.com/kiln/kiln/audio"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/internal/speech"
	"github.com/kiln/kiln/internal/speech/wer"
)

const unit = "utterances"

type evalFlags struct {
	Normalize string      `enum:"none,basic,numbers" default:"basic" placeholder:"HOW" help:"${speech_normalize}"`
	Search    searchFlags `embed:""`
	Data      dataFlags   `embed:""`
}

// Score implements [job.Kind].
func (k *Kind) Score(ctx context.Context, req job.Request, path string) (job.Score, error) {
	f, score := &k.eval, job.Score{Unit: unit}
	c, err := f.Data.open(ctx, path)
	if err != nil {
		return score, err
	}
	defer c.close()
	if err := f.Data.review(req.Console, c); err != nil {
		return score, err
	}
	req.Printf("data: %s", describe(c.utterances))
	score.Skipped = len(c.faults)
	err = f.Search.withTranscriber(ctx, req, func(t transcriber) (err error) {
		score.Transcripts, err = t.score(ctx, req.Console, c.utterances, wer.Normalization(f.Normalize))
		return err
	})
	if err == nil && score.Transcripts.Words.Length == 0 {
		err = fmt.Errorf("%s: its transcripts have no words, so there is no error rate", path)
	}
	return score, err
}

func (t transcriber) utterance(ctx context.Context, u *utterance) (transcript *speech.Transcript, _ error) {
	if cached := u.cached.Load(); cached != nil {
		return t.Transcribe(ctx, new(speech.Samples(*cached)), t.Options)
	}
	err := u.read(t.rate, func(r *audio.Reader) (err error) {
		transcript, err = t.Transcribe(ctx, r, t.Options)
		return err
	})
	return transcript, err
}

func (t transcriber) score(
	ctx context.Context, con *job.Console, utterances []*utterance, how wer.Normalization,
) (*report.Transcripts, error) {
	const lineInterval = 30 * time.Second
	scores, shown := &report.Transcripts{Normalization: how}, time.Now()
	for i, u := range utterances {
		transcript, err := t.utterance(ctx, u)
		if err != nil {
			return nil, err
		}
		scores.Add(u.id, u.text, transcript.Text)
		if time.Since(shown) > lineInterval {
			shown = time.Now()
			con.Printf("transcribing %3d%%  WER %s", 100*(i+1)/len(utterances), scores.WER())
		}
	}
	return scores, nil
}
