package batch

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// compileModes returns a step's program by whether it is for training. Only dropout makes them two.
func compileModes(eng *kiln.Engine, c layers.Chain, step kiln.Step, opts []kiln.CompileOption) map[bool]*kiln.Program {
	scoring := eng.Compile(step, opts...)
	programs := map[bool]*kiln.Program{false: scoring, true: scoring}
	if c.Has(nnet.Dropout) {
		programs[true] = eng.Compile(step, append(slices.Clip(opts), kiln.Training())...)
	}
	return programs
}

func closeModes(programs map[bool]*kiln.Program) {
	programs[false].Close()
	if programs[true] != programs[false] {
		programs[true].Close()
	}
}
