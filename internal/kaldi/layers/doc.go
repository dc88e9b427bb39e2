// Package layers traces nnet1's components, objective functions and update rule as kiln tensors.
//
// Frames are the rows of a matrix, and [Rows] says how they fall into utterances. Each type of component is described
// once, in the table in kinds.go. A [Chain] holds no values and may be shared; a [Descent] and a [Carry] belong to
// one run.
package layers
