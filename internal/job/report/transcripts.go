package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/speech/wer"
)

// Transcripts is how a recogniser does on some utterances.
type Transcripts struct {
	Epoch         int               `json:"epoch"` // whose model was scored
	Normalization wer.Normalization `json:"normalization"`
	Utterances    int               `json:"utterances"`
	Words         wer.Errors        `json:"words"`
	Characters    wer.Errors        `json:"characters"`
	// Examples are the first few that are right, and the first few that are wrong, in their normal form.
	Examples []Example `json:"examples"`
}

// Example is an utterance's transcript, and what was recognised.
type Example struct {
	Utterance  string `json:"utterance"`
	Reference  string `json:"reference"`
	Hypothesis string `json:"hypothesis"`
}

// Wrong reports whether the two differ.
func (e Example) Wrong() bool { return e.Reference != e.Hypothesis }

// Add scores one more utterance.
func (t *Transcripts) Add(utterance, reference, hypothesis string) {
	const ofEachKind = 10
	said, heard := t.Normalization.Words(reference), t.Normalization.Words(hypothesis)
	e := Example{utterance, strings.Join(said, " "), strings.Join(heard, " ")}
	t.Utterances++
	t.Words.Add(wer.Count(said, heard))
	t.Characters.Add(wer.Count([]rune(e.Reference), []rune(e.Hypothesis)))
	alike := slices.DeleteFunc(slices.Clone(t.Examples), func(other Example) bool { return other.Wrong() != e.Wrong() })
	if len(alike) < ofEachKind {
		t.Examples = append(t.Examples, e)
	}
}

// WER returns the word error rate as a percentage.
func (t *Transcripts) WER() string { return fmt.Sprintf("%.2f%%", 100*t.Words.Rate()) }

// Summary gives all the figures in a sentence.
func (t *Transcripts) Summary() string {
	w := t.Words
	return fmt.Sprintf("%d utterances, WER %s (%d substitutions, %d insertions and %d deletions in %d words), "+
		"CER %.2f%%; text: %s", t.Utterances, t.WER(), w.Substitutions, w.Insertions, w.Deletions, w.Length,
		100*t.Characters.Rate(), t.Normalization.Describe())
}
