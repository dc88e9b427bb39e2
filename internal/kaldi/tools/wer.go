package tools

import (
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
	"github.com/kiln/kiln/internal/speech/wer"
)

func computeWER(f *flags) func(*session) error {
	var mode string
	f.string(&mode, "mode", "strict",
		"For a missing hypothesis: strict fails, present leaves the utterance out, and all scores it as empty")
	f.bool(new(bool), "text", false, "No effect, as in Kaldi: recipes pass it")
	return func(s *session) error {
		if mode != "strict" && mode != "present" && mode != "all" {
			return fmt.Errorf("--mode=%s is not strict, present or all", mode)
		}
		references, err := table.Open(s.ctx, s.args[0], kio.Words, s.env)
		if err != nil {
			return err
		}
		defer references.Close()
		hypotheses, err := table.OpenLookup(s.ctx, s.args[1], kio.Words, s.env)
		if err != nil {
			return err
		}
		defer hypotheses.Close()
		var score werScore
		if err := score.add(references, hypotheses, mode); err != nil {
			return err
		}
		return score.print(s.env.Stdout)
	}
}

type werScore struct {
	words                    wer.Errors
	sentences, wrong, absent int
}

func (w *werScore) add(references *table.Reader[[]string], hypotheses *table.Lookup[[]string], mode string) error {
	for {
		var said, heard []string
		key, err := references.Next(&said)
		if errors.Is(err, io.EOF) {
			return hypotheses.Finish()
		} else if err != nil {
			return err
		}
		found, err := hypotheses.Read(key, &heard)
		switch {
		case err != nil:
			return err
		case !found && mode == "strict":
			return fmt.Errorf("there is no hypothesis for %s; --mode=present or --mode=all allows that", key)
		case !found:
			w.absent++
		}
		if found || mode == "all" {
			edits := wer.Count(said, heard)
			w.words.Add(edits)
			w.sentences, w.wrong = w.sentences+1, w.wrong+min(edits.Total(), 1)
		}
	}
}

func (w *werScore) print(out io.Writer) error {
	if w.words.Length == 0 {
		return errors.New("the references that were scored have no words, so there is no error rate")
	}
	partial := ""
	if w.absent > 0 {
		partial = " [PARTIAL]"
	}
	percent := func(part, whole int) float32 { return float32(100 * float64(part) / float64(whole)) }
	_, err := fmt.Fprintf(out, "%%WER %.2f [ %d / %d, %d ins, %d del, %d sub ]%s\n%%SER %.2f [ %d / %d ]\n"+
		"Scored %d sentences, %d not present in hyp.\n",
		percent(w.words.Total(), w.words.Length), w.words.Total(), w.words.Length,
		w.words.Insertions, w.words.Deletions, w.words.Substitutions, partial,
		percent(w.wrong, w.sentences), w.wrong, w.sentences, w.sentences, w.absent)
	return err
}
