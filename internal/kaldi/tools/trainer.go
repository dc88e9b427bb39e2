package tools

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/layers"
)

const trainerArguments = "<features-rspecifier> <targets-rspecifier> <model-in> [<model-out>]"

const (
	// watchInterval is the time between reads of the loss, which leave a GPU idle.
	watchInterval = 500 * time.Millisecond
	// verboseFrames is the distance between the running losses of --verbose=2.
	verboseFrames = 25_000
)

// trainer is what the three trainers share: all but how frames become batches.
type trainer struct {
	*session
	*models
	selection
	device                           deviceFlags
	settings                         layers.Settings
	transformName, objectiveName     string
	binary, crossValidate, randomize bool
	reportFrames, seed               int
	workers                          int
	lanes                            int // see totals

	engines    []*kiln.Engine // one for each worker. The first ends with the model
	tracing    sync.Mutex     // the descent and the totals serve them all
	precision  kiln.CompileOption
	descent    *layers.Descent
	totals     *totals
	seen       int64 // frames
	reportedAt int64
	lastRead   time.Time
}

func newTrainer(f *flags) *trainer {
	t := &trainer{selection: selection{maxFrames: math.MaxInt32}, seed: 777, lanes: 1, workers: 1}
	t.device.define(f, "yes", 0)
	f.float(&t.settings.Rate, "learn-rate", 0.008, "Multiplies the gradient summed over a batch")
	f.float(&t.settings.Momentum, "momentum", 0, "The share of the last step's direction to keep")
	f.float(&t.settings.L1, "l1-penalty", 0, "L1 penalty on the weights, for each frame")
	f.float(&t.settings.L2, "l2-penalty", 0, "L2 penalty on the weights, for each frame")
	f.bool(&t.binary, "binary", true, binaryModelHelp)
	f.bool(&t.crossValidate, "cross-validate", false, "Only score the model, and write none")
	f.string(&t.transformName, "feature-transform", "", transformHelp)
	f.string(&t.objectiveName, "objective-function", "xent",
		"xent, mse, or multitask and ,LOSS,WIDTH,WEIGHT for each task")
	f.string(&t.frameWeights, "frame-weights", "", "A table with a vector of weights for each utterance")
	f.int(&t.tolerance, "length-tolerance", 5,
		"Cut features, targets and weights to the shortest if they differ by less than this")
	f.int(&t.reportFrames, "loss-report-frames", 1_800_000, "Log the loss of each run of this many frames; 0 for none")
	return t
}

// runWith returns the tool that runs an epoch between reading the model and writing it.
func (t *trainer) runWith(epoch func() error) func(*session) error {
	return func(s *session) (err error) {
		t.session = s
		if t.crossValidate != (len(s.args) == 3) {
			return errUsage
		}
		t.models, err = s.readModels(t.transformName, s.args[2])
		if err != nil {
			return err
		}
		objective, err := layers.ParseObjective(t.objectiveName, t.model.Width(0))
		if err != nil {
			return fmt.Errorf("--objective-function: %w", err)
		}
		t.device.threads = max(cmp.Or(t.device.threads, runtime.GOMAXPROCS(0))/t.workers, 1)
		for worker := range uint64(t.workers) {
			// A recipe gives every epoch one seed, and the model is what keeps them from dropping the same values out.
			eng, precision, err := t.device.open(s, kiln.Seed(uint64(t.seed)^t.model.Fingerprint()+worker))
			if err != nil {
				return err
			}
			defer eng.Close()
			t.engines, t.precision = append(t.engines, eng), precision
		}
		t.descent, t.totals = layers.NewDescent(t.model, t.settings), newTotals(objective, t.lanes)
		t.logf("%s STARTED", t.phase())
		began := time.Now()
		if err := epoch(); err != nil {
			return err
		}
		return t.finish(began)
	}
}

func (t *trainer) phase() string {
	if t.crossValidate {
		return "CROSS-VALIDATION"
	}
	return "TRAINING"
}

// minibatch is what a step works on.
type minibatch struct {
	features kiln.Tensor
	rows     layers.Rows
	targets  layers.Targets
	frames   kiln.Operand // for the penalties
}

// compile returns the step that scores a batch and, unless cross-validating, learns from it.
func (t *trainer) compile(eng *kiln.Engine, take func(g *kiln.Graph, in []kiln.Tensor) minibatch) *kiln.Program {
	mode := kiln.Training()
	if t.crossValidate {
		mode = kiln.Inference()
	}
	return eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		t.tracing.Lock()
		defer t.tracing.Unlock()
		b := take(g, in)
		b.rows.Literal = true
		loss, scores := t.totals.objective.Measure(t.model, b.features, b.rows, b.targets)
		t.totals.add(g, scores)
		if !t.crossValidate {
			t.descent.Frames = b.frames
			t.descent.Minimize(loss)
		}
		return nil
	}, mode, t.precision)
}

// count follows steps on so many frames, and reads the loss when that is due.
func (t *trainer) count(frames int) error {
	t.seen += int64(frames)
	report := t.reportFrames > 0 && t.seen-t.reportedAt > int64(t.reportFrames)
	verbose := t.verbose >= 2 && t.seen%verboseFrames < int64(frames)
	if !report && !verbose && time.Since(t.lastRead) < watchInterval {
		return nil
	}
	now, err := t.totals.read(t.engines)
	t.lastRead = time.Now()
	if err != nil {
		return err
	}
	if verbose {
		t.vlogf(2, "The loss of the first %d frames is %s", t.seen, figure(now[0].mean()))
	}
	if report {
		t.reportedAt = t.seen
		for _, line := range t.totals.progressLines(now) {
			t.logf("%s", line)
		}
	}
	return nil
}

func (t *trainer) finish(began time.Time) error {
	all, err := t.totals.read(t.engines)
	if err != nil {
		return err
	}
	order := "NOT-RANDOMIZED"
	if t.randomize {
		order = "RANDOMIZED"
	}
	done := fmt.Sprintf("Done %d files, %d with no tgt_mats, %d with other errors. [%s, %s, %s]",
		t.done, t.untargeted, t.otherErrors, t.phase(), order, speed(began, t.seen))
	if t.seen == 0 {
		t.logf("%s", done)
		return fmt.Errorf("what can be used of %s does not fill one batch", t.args[0])
	}
	t.logf("### After %d frames,", t.seen)
	if !t.crossValidate {
		model, err := t.model.Snapshot(t.engines[0])
		if err == nil {
			err = t.writeModel(model, t.binary)
		}
		if err != nil {
			return err
		}
	}
	t.logf("%s", done)
	t.logf("%s", t.totals.report(all))
	return nil
}
