package imagejob

import "github.com/kiln/kiln"

// Probabilities maps pixels [N, channels, height, width] to the probability of each class, [N, classes].
// It is a [kiln.Step].
func (c *Classifier) Probabilities(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
	return []kiln.Tensor{c.logits(in[0], Settings{}).Cast(kiln.Float32).Softmax(1)}
}

// Weights returns the network's variables.
func (c *Classifier) Weights() *kiln.VarSet { return kiln.Vars(c.model) }

// Architecture returns the name of the network, as [Lookup] takes it.
func (c *Classifier) Architecture() string { return c.network.Name }
