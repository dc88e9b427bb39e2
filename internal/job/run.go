package job

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/train"
)

// Run is kiln train at work in one process, whatever it trains.
type Run struct {
	*TrainFlags
	*Console
	// Earlier is the identity of the run that must be continued. It is nil for a new run, and under --overwrite.
	Earlier map[string]any

	about           About
	kinds           []Kind
	replacesNetwork bool           // --network is the model that the run writes
	engines         []*kiln.Engine // one for each worker of this process
	group           *dist.Group    // of a launcher's ranks
	out             *folder        // only the process of rank 0 has it
}

// Train trains a model of one kind. It is given all the kinds, so that it knows their files in the folder.
func Train(ctx context.Context, con *Console, flags *TrainFlags, kind Kind, all []Kind) error {
	r := &Run{TrainFlags: flags, Console: con, about: kind.About(), kinds: all}
	if r.needsProcesses() {
		return r.startProcesses(ctx)
	}
	if r.Workers.launch.Rank > 0 {
		r.Console = NewConsole(io.Discard, io.Discard)
	}
	err := r.closeWorkers(kind.Train(ctx, r))
	if err != nil && r.out != nil {
		r.out.abandon()
		if errors.Is(err, context.Canceled) || r.out.saved.Epoch > 0 {
			r.Printf("%s", r.out.describeModel())
		}
		if r.out.canContinue() && !errors.Is(err, train.ErrDiverged) {
			r.Printf("the same command continues from the last checkpoint in %s", CheckpointsIn(r.Out))
		}
	}
	if errors.Is(err, context.Canceled) && ctx.Err() == nil { // another rank was interrupted
		return errors.New("interrupted")
	}
	return err
}

// SetFiles names the model's file and its companions, for a kind whose [About] cannot. It comes before [Run.Start].
func (r *Run) SetFiles(model string, companions []string) {
	r.about.Model, r.about.Companions = model, companions
}

// Start opens the folder and the workers' engines. It is told the default precision on a GPU.
func (r *Run) Start(ctx context.Context, onGPU kiln.Precision) (err error) {
	var found struct { // by rank 0
		Identity   json.RawMessage
		OwnNetwork bool
	}
	if r.Workers.launch.Rank == 0 {
		r.out = newFolder(r)
		if err := r.out.open(); err != nil {
			return err
		}
		found.Identity, found.OwnNetwork = r.out.identity, namesFileIn(r.Network, r.Out, r.about.Model)
		if r.out.unrecorded != "" {
			found.Identity = nil
		}
	}
	if err := r.openWorkers(ctx, onGPU); err != nil {
		return err
	}
	if err := r.broadcast(ctx, &found); err != nil {
		return err
	}
	r.replacesNetwork = found.OwnNetwork && r.Overwrite
	if !r.Overwrite {
		_ = json.Unmarshal(found.Identity, &r.Earlier) // any other identity is refused later
	}
	return nil
}

// FirstEngine returns the engine of this process's first worker.
func (r *Run) FirstEngine() *kiln.Engine { return r.engines[0] }

// CompileOptions returns the options for all of the run's programs, apart from the precision.
func (r *Run) CompileOptions() []kiln.CompileOption {
	opts := append(r.Engine.Algorithms.Options(), r.Memory.Option())
	if r.Checked {
		return append(opts, kiln.Checked())
	}
	return opts
}
