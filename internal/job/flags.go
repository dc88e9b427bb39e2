package job

import (
	"cmp"
	"errors"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// TrainFlags are the flags of kiln train that every kind has. Those that are nil take the kind's defaults.
//
// Here and in a kind's own flags, a continued run must have the same value unless the flag has the tag vary. The tag
// input marks the name of a file or a table that is read. That may vary too, since the contents are compared.
type TrainFlags struct {
	Network         string        `required:"" xor:"network" input:"" placeholder:"NAME" help:"${network}"`
	Out             string        `required:"" vary:"" placeholder:"DIR" help:"${out}"`
	Overwrite       bool          `vary:"" help:"Replace another run's model in --out."`
	MaxEpochs       *int          `min:"1" vary:"" placeholder:"N" help:"The most passes over the data."`
	BatchSize       *int          `min:"1" placeholder:"N" help:"Examples in a step."`
	LearnRate       *float64      `placeholder:"RATE" help:"The highest learning rate."`
	Momentum        *float64      `placeholder:"SHARE" help:"The share of the last step's direction to keep."`
	Seed            int32         `default:"777" help:"Decides the first weights and the data's order."`
	Engine          EngineFlags   `embed:""`
	Profile         string        `vary:"" placeholder:"FILE" help:"Profile the first epoch only, and write a trace."`
	CheckpointEvery time.Duration `group:"Checks" vary:"" default:"10m" placeholder:"TIME" help:"${checkpoint_every}"`
	Checked         bool          `group:"Checks" vary:"" help:"${checked}"`
	Memory          MemoryFlags   `group:"Checks" embed:""`
	Workers         WorkerFlags   `group:"Workers" embed:""`

	args   []string       // of the command line
	inputs []string       // the paths that it names
	shown  map[string]any // the values in effect, for the report, by the flag's name
	fixed  map[string]any // those that a continued run must keep, by the flag with its dashes
}

// Validate checks the values, and notes those of all the command's flags. Kong calls it.
func (f *TrainFlags) Validate(parsed *kong.Context) error {
	switch {
	case f.LearnRate != nil && !(*f.LearnRate > 0 && *f.LearnRate <= math.MaxFloat32):
		return errors.New("--learn-rate must be a positive number")
	case f.Momentum != nil && !(*f.Momentum >= 0 && *f.Momentum < 1):
		return errors.New("--momentum must be at least 0 and less than 1")
	case f.CheckpointEvery < 0:
		return errors.New("--checkpoint-every must not be negative")
	}
	f.args, f.shown, f.fixed = parsed.Args, map[string]any{}, map[string]any{}
	for _, flag := range parsed.Selected().Flags {
		value := reflect.Indirect(flag.Target)
		switch {
		case !value.IsValid() || value.Kind() == reflect.String && value.IsZero():
			continue
		case flag.Tag.Has("input"):
			_, table, _ := strings.Cut(value.String(), ":") // as in ark:feats.ark
			f.inputs = append(f.inputs, value.String(), table)
		case !flag.Tag.Has("vary") && (flag.HasDefault || !flag.Target.IsZero()):
			f.fixed["--"+flag.Name] = value.Interface()
		}
		f.shown[flag.Name] = value.Interface()
	}
	return nil
}

// Show puts the value that a flag has in effect in the report, or with nil takes the flag out.
func (f *TrainFlags) Show(flag string, value any) { f.shown[flag] = value }

// Settle returns the value of a flag, or else its default. The report shows it, and a continued run must keep it.
func Settle[T any](run *Run, flag string, given *T, otherwise T) T {
	value := Or(given, otherwise)
	run.shown[flag], run.fixed["--"+flag] = value, value
	return value
}

// Or returns the value of a flag, or else its default.
func Or[T any](given *T, otherwise T) T { return *cmp.Or(given, &otherwise) }
