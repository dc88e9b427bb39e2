package models

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Tagger gives every position of a sequence a class, by a stack of LSTMs.
type Tagger struct {
	RNN *nn.Recurrent
	Out *nn.Linear
}

// NewTagger returns a tagger of sequences [N, T, features].
func NewTagger(features, hidden, layers, classes int) *Tagger {
	return &Tagger{nn.NewLSTM(features, hidden, nn.Layers(layers), nn.BatchFirst()), nn.NewLinear(hidden, classes)}
}

// Forward returns scores [N, T, classes].
func (t *Tagger) Forward(x kiln.Tensor) kiln.Tensor { return t.Out.Forward(t.RNN.Forward(x)) }

// String lists the variables.
func (t *Tagger) String() string { return "Tagger:\n" + kiln.Vars(t).String() }
