package job

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/format/checkpoint"
)

// Input is something that a run reads, which must be the same for it to continue.
type Input struct {
	Name string // as in "the training data"
	// Value is a count, or a map of counts and of the digests "digest" and "targets". It is nil if there is no such
	// input.
	Value any
	// Causes are the flags, with their dashes, and the keys of other inputs, whose changes also change this one.
	Causes []string
}

// DataNames are the names of the inputs that every kind has, by their keys.
var DataNames = map[string]string{"train": "the training data", "cv": "the cv data"}

// claim returns the run's identity, which is its fixed flags and its inputs.
func (r *Run) claim(inputs map[string]Input) checkpoint.Claim {
	identity := maps.Clone(r.fixed)
	for key, input := range inputs {
		identity[key] = input.Value
	}
	if r.replacesNetwork { // so its contents change as the run goes on
		identity["network"] = map[string]any{"digest": r.about.Model}
	}
	return checkpoint.Claim{
		Identity: identity, SinceVersion2: []string{"train.targets", "cv.targets"}, Overwrite: r.Overwrite,
	}
}

// explainChanges puts the changes in an identity in the command's terms, and leaves out those that follow from others.
func explainChanges(changes []checkpoint.Change, inputs map[string]Input) (texts []string) {
	changed := func(cause string) bool {
		return slices.ContainsFunc(changes, func(c checkpoint.Change) bool {
			return strings.Split(c.Path, ".")[0] == cause
		})
	}
	count := func(value string) string { return strings.ReplaceAll(value, checkpoint.NotSet, "0") }
	for _, c := range changes {
		key, field, _ := strings.Cut(c.Path, ".")
		input, isInput := inputs[key]
		switch {
		case slices.ContainsFunc(input.Causes, changed):
		case !isInput:
			texts = append(texts, c.String())
		case field == "digest" || field == "targets" || strings.Contains(c.Was+c.Now, "{"):
			texts = append(texts, input.Name+" has changed")
		case field == "":
			texts = append(texts, fmt.Sprintf("%s was %s and is now %s", input.Name, count(c.Was), count(c.Now)))
		default:
			texts = append(texts, fmt.Sprintf("the number of %s in %s was %s and is now %s",
				field, input.Name, c.Was, c.Now))
		}
	}
	return slices.Compact(texts)
}
