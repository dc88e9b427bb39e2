package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// waitInterval keeps epochs of a second from spending much of their time waiting for the disk.
const waitInterval = 30 * time.Second

// recorder is the hooks of rank 0, which show each epoch and write it to the folder.
type recorder struct {
	*folder
	writer  atomicfile.Background // of the model
	waited  time.Time             // for the writer, the last time
	kept    int                   // the epoch that the model's file holds, or is about to
	profile *kiln.Profile         // of the first epoch, while that runs
	failure error                 // to start it
}

func (r *recorder) train(loop []train.Option) error {
	if err := r.begin(); err != nil {
		return err
	}
	display := &Progress{con: r.Console, unit: r.task.Unit, training: r.task.Training, scoring: r.task.Scoring}
	defer display.Clear()
	if !r.task.Rejects {
		r.startProfile()
	}
	_, err := r.task.Train(r.FirstEngine(), 0, append(loop,
		train.OnProgress(display.Show), train.OnProgress(r.firstScore), train.OnResume(r.resume),
		train.AfterEpoch(r.afterEpoch)))
	if saving := r.writer.Wait(); saving != nil && !errors.Is(err, saving) {
		err = errors.Join(err, saving)
	}
	if err != nil || !r.finished || r.kept == 0 || r.Workers.Sharding() != 0 {
		return err
	}
	return r.restore()
}

func (r *recorder) startProfile() {
	if r.Profile != "" && r.profile == nil {
		r.profile, r.failure = r.FirstEngine().StartProfile()
	}
}

func (r *recorder) firstScore(p train.Progress) {
	if p.Epoch == 0 && p.Done {
		r.Printf("epoch  0  cv %s", Summary(p.Totals))
		r.startProfile()
	}
}

// resume takes in the epochs of a checkpoint.
func (r *recorder) resume(earlier []train.Report) error {
	r.resumed = true
	r.finished = len(earlier) > r.task.Epochs ||
		slices.ContainsFunc(earlier, func(e train.Report) bool { return e.Last })
	if len(earlier) > r.task.Epochs {
		return fmt.Errorf("--max-epochs is %d, but the run in %s has already done %d epochs. Give at least that many; "+
			"for a new run, use another --out", r.task.Epochs, r.Out, len(earlier))
	}
	var best train.Report
	for _, epoch := range earlier {
		if epoch.Best || epoch.Last && !r.task.Rejects {
			best, r.kept = epoch, epoch.Epoch
		}
		if err := r.addToHistory(epoch); err != nil {
			return err
		}
	}
	switch {
	case r.finished:
		r.saved = best
		if r.kept > 0 && r.Workers.Sharding() != 0 { // the other ranks send their shares only now
			return r.restore()
		}
		return nil
	case r.unwritable != nil:
		return r.unwritable
	case r.task.Rejects && r.kept > 0: // the model has its best weights now, and the file may be of another epoch
		defer r.startProfile()
		return r.save(best)
	case r.hadModel && !r.displaced():
		r.saved = best
	default:
		r.kept = 0
	}
	r.startProfile()
	return nil
}

func (r *recorder) afterEpoch(epoch train.Report) error {
	err := cmp.Or(r.writer.Wait(), r.failure)
	if err == nil && (epoch.Best || !r.task.Rejects && (epoch.Last || r.kept == 0)) {
		err = r.save(epoch)
	}
	if err := cmp.Or(err, r.addToHistory(epoch)); err != nil {
		return err
	}
	line, verdict := r.history.Epochs[len(r.history.Epochs)-1], ""
	if r.task.Rejects {
		verdict = map[bool]string{true: "  accepted", false: "  rejected"}[epoch.Best]
	}
	r.Printf("epoch %2d  cv %s  train loss %s  rate %.4g  %s %s/s%s", epoch.Epoch, r.summary(epoch),
		lossText(line.TrainLoss), line.LearnRate, speedText(line.FramesPerSecond), r.task.Unit, verdict)
	if r.profile != nil {
		r.history.Profile, err = EndProfile(r.Console, r.profile, TraceFile(r.Profile, r.Overwrite))
		r.profile = nil
	}
	if err == nil && epoch.Last { // so that a run whose checkpoint says that it is finished has its model
		err = r.writer.Wait()
	}
	if err != nil || r.hadModel && r.kept == 0 { // the report still describes an earlier model
		return err
	}
	return cmp.Or(report.SaveMetrics(r.Out, r.history.Epochs), report.Save(r.Out, r.history))
}

// save has the model on the disk before the epoch's checkpoint, which may not bring it back once training has moved on.
// Only when epochs are quick is it written while the next one runs.
func (r *recorder) save(epoch train.Report) error {
	model, err := r.modelFile()
	if err != nil {
		return err
	}
	if err := r.noteScores(epoch.Epoch); err != nil {
		return err
	}
	if r.kept == 0 && !r.resumed {
		if err := r.writeBegun(); err != nil {
			return err
		}
	}
	r.kept = epoch.Epoch
	if r.Workers.Sharding() != 0 {
		return r.replaceModel(model, epoch)
	}
	err = r.writer.Start(func() error { return r.replaceModel(model, epoch) })
	if time.Since(r.waited) >= waitInterval {
		r.waited = time.Now()
		return r.writer.Wait()
	}
	return err
}

func (r *recorder) addToHistory(e train.Report) (err error) {
	if r.task.Rate != nil {
		e.Rate, err = r.task.Rate(e)
	}
	r.history.Epochs = append(r.history.Epochs, report.Epoch{
		Version: report.MetricsVersion, Epoch: e.Epoch, LearnRate: e.Rate, TrainLoss: e.Training.Loss(),
		CVLoss: e.Validation.Loss(), CVAccuracy: accuracy(e.Validation),
		FramesPerSecond: perSecond(e.Training, e.Elapsed), Accepted: e.Best || !r.task.Rejects, Kept: r.kept,
	})
	return err
}
