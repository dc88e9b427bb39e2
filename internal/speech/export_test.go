package speech

import (
	"context"

	"github.com/kiln/kiln"
)

func (w *Whisper) Logits(samples, tokens kiln.Tensor) kiln.Tensor {
	return w.net.forward(samples, tokens)
}

// Search returns the prompt and the tokens that a search of a whole window finds, and the score of those.
func Search(
	ctx context.Context, recognizer Recognizer, window []float32, o Options,
) (prompt, tokens []int32, score float64, _ error) {
	r := recognizer.(*whisperRecognizer)
	if _, err := r.encoder.Run(ctx, kiln.NewArray(window, 1, len(window))); err != nil {
		return nil, nil, 0, err
	}
	s := r.newSearch(o, 0)
	logits, err := s.feed(ctx, r.special.start)
	if err != nil {
		return nil, nil, 0, err
	}
	prompt = r.prompt(r.likeliestLanguage(logits), o.Timestamps)
	found, err := s.run(ctx, logits, prompt[1:])
	return prompt, found.tokens, found.score, err
}

// Score is the log-probability of a token after some others, with no timestamps.
func Score(recognizer Recognizer, logits []float32, before []int32, token int32) float64 {
	recognizer.(*whisperRecognizer).newSearch(Options{}, 0).restrict(logits, before)
	return float64(logits[token]) - logSumExp(logits)
}
