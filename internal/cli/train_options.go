package cli

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/job/report"
)

// mayChange lists the flags that a continued run may have other values of: those that say where and how it is
// computed, and the names of files, whose contents are compared in their place. Any other must stay the same.
var mayChange = []string{
	"out", "overwrite", "device", "tuning", "workspace-limit", "profile", "checked", "checkpoint-every",
	"workers", "sync", "sync-every", "bf16-grads", "timeout", "max-skipped", "trust-files", "skip-broken",
	"network", "transform", "train", "train-targets", "cv", "cv-targets", "frame-weights", "utt-weights", "data",
}

// runOptions are the values that are in effect, by the flag's name. One that is not set is left out.
type runOptions map[string]any

func optionsOf(parsed *kong.Context, applies func(*kong.Flag) bool) runOptions {
	options := runOptions{}
	for _, flag := range parsed.Flags() {
		if flag.Name != "help" && applies(flag) && (flag.HasDefault || !flag.Target.IsZero()) {
			options[flag.Name] = reflect.Indirect(flag.Target).Interface()
		}
	}
	return options
}

// identity returns what must stay the same for a run to continue: most options, and a description of each input.
func (o runOptions) identity(inputs map[string]any, alsoMayChange ...string) map[string]any {
	identity := maps.Clone(inputs)
	for name, value := range o {
		if !slices.Contains(mayChange, name) && !slices.Contains(alsoMayChange, name) {
			identity["--"+name] = value
		}
	}
	return identity
}

// fill adds the values of the flags that were left out. The run's identity must have been taken.
func (o runOptions) fill(defaults runOptions) {
	for name, value := range defaults {
		if o[name] == nil {
			o[name] = value
		}
	}
}

// identityInputs gives each input of an identity its name for people, and the flags that change it too.
var identityInputs = map[string]struct {
	name   string
	causes []string
}{
	"network":   {"the network", []string{"--hidden", "--seed"}},
	"transform": {"the transform", []string{"--splice"}},
	"train":     {"the training data", dataFlags},
	"cv":        {"the cv data", dataFlags},
}

var dataFlags = []string{"--holdout", "--image-size", "--max-frames", "--length-tolerance"}

// reword puts the changes in an identity in the command's terms, and leaves out those that follow from others.
func (c *trainCommand) reword(changes []checkpoint.Change) []string {
	var own, following []string
	changed := func(flag string) bool {
		return slices.ContainsFunc(changes, func(change checkpoint.Change) bool { return change.Path == flag })
	}
	for _, found := range changes {
		change := found.String()
		key, field, _ := strings.Cut(found.Path, ".")
		input, isInput := identityInputs[key]
		switch {
		case !isInput:
			change = imagejob.ExplainReading(change)
		case field == "" || field == "digest" || field == "targets":
			change = input.name + " has changed"
		default:
			change = fmt.Sprintf("the number of %s in %s was %s and is now %s", field, input.name, found.Was, found.Now)
		}
		made := key == "network" && c.Nnet1.Hidden.count > 0 || key == "transform" && c.Nnet1.Splice != nil
		if made || slices.ContainsFunc(input.causes, changed) {
			following = append(following, change)
		} else {
			own = append(own, change)
		}
	}
	if own == nil {
		return slices.Compact(following)
	}
	return slices.Compact(own)
}

func (o runOptions) shown() (options []report.Option) {
	for _, name := range slices.Sorted(maps.Keys(o)) {
		options = append(options, report.Option{Name: name, Value: fmt.Sprint(o[name])})
	}
	return options
}
