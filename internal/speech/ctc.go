package speech

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/speech/ctc"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/train"
)

// In seconds: the most that is recognised at once, and that a CTC model is trained on.
const (
	longestWindow    = 30
	longestUtterance = 60
)

// CTC is a [Network] that scores each character at each frame.
type CTC struct {
	Alphabet *ctc.Alphabet

	net    acousticModel
	rate   int
	window int // seconds
	recipe Recipe
}

type acousticModel interface {
	// forward maps samples [N, S] and their lengths [N] to logits [N, T, classes], and the steps that each row has.
	forward(samples, lengths kiln.Tensor) (logits, steps kiln.Tensor)
	stride() int
	steps(samples int) int
}

// Vars implements [Network].
func (c *CTC) Vars() *kiln.VarSet { return kiln.Vars(c.net) }

// Rate implements [Network].
func (c *CTC) Rate() int { return c.rate }

// Stride implements [Network].
func (c *CTC) Stride() int { return c.net.stride() }

// Recipe implements [Network].
func (c *CTC) Recipe() Recipe { return c.recipe }

// Labels implements [Network]. A letter that the alphabet lacks takes its other case, and such punctuation parts words.
func (c *CTC) Labels(text string, samples int) ([]int32, error) {
	labels, err := c.Alphabet.Encode(tidy(strings.Map(c.spellable, tidy(text))))
	seconds := float64(samples) / float64(c.rate)
	switch needed, steps := ctc.Steps(labels), c.net.steps(samples); {
	case err != nil:
		return nil, err
	case seconds > longestUtterance:
		return nil, fmt.Errorf("it lasts %.1f s, over the limit of %d s; cut it into segments",
			seconds, longestUtterance)
	case needed > steps:
		return nil, fmt.Errorf("its transcript is too long for its audio: it needs %d frames, and %.2f s gives %d",
			needed, seconds, steps)
	}
	return labels, nil
}

func (c *CTC) spellable(r rune) rune {
	forms := []rune{r, unicode.ToUpper(r), unicode.ToLower(r)}
	if r == '’' {
		forms = append(forms, '\'')
	}
	if unicode.IsPunct(r) {
		forms = append(forms, ' ')
	}
	return forms[max(slices.IndexFunc(forms, c.Alphabet.Has), 0)]
}

// LogProbabilities maps samples [N, S], with zeros after their lengths [N], to [N, T, classes] and the steps that each
// row has. S is a multiple of the stride.
func (c *CTC) LogProbabilities(samples, lengths kiln.Tensor) (scores, steps kiln.Tensor) {
	logits, steps := c.net.forward(samples, lengths)
	return logits.Cast(kiln.Float32).LogSoftmax(-1), steps
}

// Loss implements [Network]. It reports the mean of each utterance's loss for a character.
func (c *CTC) Loss(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
	scores, steps := c.LogProbabilities(in[0], in[1])
	losses := nn.CTC(scores.Transpose(0, 1), in[2], steps, in[3],
		nn.Blank(c.Alphabet.Blank), nn.ZeroInfinity(), nn.ReduceNone()) // a faster tempo may leave too few frames
	return perLabel(m, losses, in[1], in[3])
}

// perLabel counts the rows that have samples, and returns their loss for a label.
func perLabel(m *train.Meter, losses, samples, labels kiln.Tensor) kiln.Tensor {
	labels = labels.Cast(kiln.Float32)
	m.Count(samples.Greater(0))
	m.Add("loss", losses.Div(labels.Maximum(1)))
	return losses.Sum().Div(labels.Sum().Maximum(1))
}
