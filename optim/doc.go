// Package optim has the optimizers, with PyTorch's update rules and defaults.
//
// An [Optimizer] owns the parameters that it was given, so two can share a step, and leaving a parameter out
// freezes it. Its state, with the learning rate and the count of steps, lives on the device as variables: changing
// the rate compiles nothing, and the state can be saved, and loaded before the first step. An optimizer holds no
// values itself, so it is safe to share between engines and goroutines.
//
// Nothing here is privileged: an optimizer is [kiln.Grad] followed by [kiln.Graph.Assign].
package optim
