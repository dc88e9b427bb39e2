// Package ctc turns the scores of a CTC model into text: greedily, or by a beam search with a language model.
package ctc

import (
	"fmt"
	"slices"
	"strings"
)

// Alphabet is what each of a model's classes spells: a character, a space, or a space and the character that starts a
// word. Those that spell nothing count as the blank.
type Alphabet struct {
	Tokens []string
	Blank  int

	classes map[string]int32
}

// NewAlphabet returns an alphabet. The blank must be among the tokens.
func NewAlphabet(tokens []string, blank int) *Alphabet {
	a := &Alphabet{Tokens: slices.Clone(tokens), Blank: blank, classes: map[string]int32{}}
	a.Tokens[blank] = ""
	for class, token := range a.Tokens {
		a.classes[token] = int32(class)
	}
	return a
}

// Has reports whether a class spells a character.
func (a *Alphabet) Has(r rune) bool {
	_, found := a.classes[string(r)]
	return found
}

// Encode returns the classes of a text whose words are parted by single spaces.
func (a *Alphabet) Encode(text string) ([]int32, error) {
	labels := make([]int32, 0, len(text))
	last := ' '
	for _, r := range text {
		initial, hasInitial := a.classes[" "+string(r)]
		switch {
		case !a.Has(r):
			return nil, fmt.Errorf("its transcript has %q, which the model cannot spell", r)
		case last == ' ' && hasInitial:
			labels = append(labels[:max(len(labels)-1, 0)], initial) // in place of the space
		default:
			labels = append(labels, a.classes[string(r)])
		}
		last = r
	}
	return labels, nil
}

// Steps returns the fewest frames that can spell some labels: one for each, and a blank between two that are alike.
func Steps(labels []int32) int {
	steps := len(labels)
	for i := 1; i < len(labels); i++ {
		if labels[i] == labels[i-1] {
			steps++
		}
	}
	return steps
}

// Emission is a token of a transcript, and the frame at which it starts.
type Emission struct {
	Token string
	Frame int
}

// Text joins emissions.
func Text(emissions []Emission) string {
	var text strings.Builder
	for _, e := range emissions {
		text.WriteString(e.Token)
	}
	return strings.Join(strings.Fields(text.String()), " ")
}

// Decoder finds the transcript of one recording.
type Decoder interface {
	// Add takes the log-probabilities of the next frame.
	Add(frame []float32)
	Finish() []Emission
}

// Greedy returns a decoder that takes the likeliest class of each frame.
func (a *Alphabet) Greedy() Decoder { return &greedy{Alphabet: a, last: -1} }

type greedy struct {
	*Alphabet
	last, frames int
	emissions    []Emission
}

func (g *greedy) Add(frame []float32) {
	best := max(slices.Index(frame, slices.Max(frame)), 0)
	if best != g.last && g.Tokens[best] != "" {
		g.emissions = append(g.emissions, Emission{g.Tokens[best], g.frames})
	}
	g.last, g.frames = best, g.frames+1
}

func (g *greedy) Finish() []Emission { return g.emissions }
