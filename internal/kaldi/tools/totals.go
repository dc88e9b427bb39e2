package tools

import (
	"fmt"
	"math"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/train"
)

// The sums that are kept for a task.
const (
	sumLoss = iota
	sumEntropy
	sumMass
	sumCorrect
	sumKinds
)

type sums [sumKinds]float64

// mean is Kaldi's AvgLoss.
func (s sums) mean() float64 { return (s[sumLoss] - s[sumEntropy]) / s[sumMass] }

// totals adds up each task's scores on the device, in float64.
type totals struct {
	objective layers.Objective
	// lanes is the size of every batch, or 1. With a lane for each row, adding fuses with what made the scores.
	lanes    int
	vars     [][sumKinds]*kiln.Var
	reported []sums      // at the last report of progress
	progress [][]float64 // each task's loss between those reports
}

func newTotals(o layers.Objective, lanes int) *totals {
	n := len(o.Tasks)
	return &totals{o, lanes, make([][sumKinds]*kiln.Var, n), make([]sums, n), make([][]float64, n)}
}

func (t *totals) add(g *kiln.Graph, scores []layers.Score) {
	for i, s := range scores {
		if t.objective.Tasks[i].MSE { // Kaldi cubes the weights, and rounds a batch's sum of them down.
			s.Loss, s.Mass = s.Loss.Mul(s.Mass.Square()), s.Mass.Cast(kiln.Float64).Sum().Cast(kiln.Float32).Floor()
		}
		for kind, values := range [sumKinds]kiln.Tensor{s.Loss, s.Entropy, s.Mass, s.Correct} {
			if values.IsZero() {
				continue
			}
			values = values.Detach().Cast(kiln.Float64)
			if values.Size() != t.lanes {
				values = values.Sum()
			}
			v := &t.vars[i][kind]
			if *v == nil {
				*v = kiln.NewBuffer(kiln.Float64, kiln.Init{}, values.Size())
			}
			g.Assign(*v, values.Reshape(-1).Add(*v))
		}
	}
}

// read waits for every worker's steps so far, and fails if they diverged.
func (t *totals) read(engines []*kiln.Engine) (all []sums, err error) {
	all = make([]sums, len(t.vars))
	for i, vars := range t.vars {
		for kind, v := range vars {
			all[i][kind], err = total(engines, v)
			if err != nil {
				return nil, err
			}
		}
		if loss := all[i][sumLoss]; math.IsNaN(loss) || math.IsInf(loss, 0) {
			return nil, fmt.Errorf("%w; lower --learn-rate, and see that a cross-entropy follows a <Softmax>",
				train.ErrDiverged)
		}
	}
	return all, nil
}

// total adds up the lanes of a variable, which may be nil, on every engine.
func total(engines []*kiln.Engine, v *kiln.Var) (sum float64, err error) {
	for i := 0; i < len(engines) && v != nil; i++ {
		a, err := engines[i].Get(v)
		if err != nil {
			return 0, err
		}
		lanes, err := kiln.Data[float64](a)
		if err != nil {
			return 0, err
		}
		for _, x := range lanes {
			sum += x
		}
	}
	return sum, nil
}

func lossName(task layers.Task) string {
	if task.MSE {
		return "Mse"
	}
	return "Xent"
}

// progressLines reports each task's loss since the last call.
func (t *totals) progressLines(now []sums) (lines []string) {
	const hour = 360_000 // frames
	for i, task := range t.objective.Tasks {
		part := now[i]
		for kind := range part {
			part[kind] -= t.reported[i][kind]
		}
		t.progress[i] = append(t.progress[i], part.mean())
		lines = append(lines, fmt.Sprintf("ProgressLoss[last %dh of %dh]: %s (%s)",
			int(part[sumMass]/hour), int(now[i][sumMass]/hour), figure(part.mean()), lossName(task)))
	}
	t.reported = now
	return lines
}

// report returns the lines that Kaldi's scripts parse. They take the last AvgLoss.
func (t *totals) report(all []sums) string {
	if !t.objective.Multitask {
		return t.taskReport(0, all[0])
	}
	text := fmt.Sprintf("MultiTaskLoss, with %d parallel loss functions.\n", len(all))
	weights, values := make([]float64, len(all)), make([]float64, len(all))
	overall := 0.0
	for i, s := range all {
		text += fmt.Sprintf("Loss %d, %s\n", i+1, t.taskReport(i, s))
		weights[i] = t.objective.Tasks[i].Weight
		if s[sumMass] != 0 {
			values[i] = s.mean()
		}
		overall += weights[i] * values[i]
	}
	return text + fmt.Sprintf("Loss (OVERALL), AvgLoss: %s (MultiTaskLoss), weights %s, values %s\n",
		figure(overall), figures(weights), figures(values))
}

func (t *totals) taskReport(i int, s sums) string {
	task, mass := t.objective.Tasks[i], s[sumMass]
	start, progress := fmt.Sprintf("AvgLoss: %s (%s)", figure(s.mean()), lossName(task)), figures(t.progress[i])
	if task.MSE {
		return fmt.Sprintf("%s, [RMS %s, frames %s]\nprogress: [%s]\n",
			start, figure(math.Sqrt(s.mean()/float64(task.Width))), figure(mass), progress)
	}
	return fmt.Sprintf("%s, [AvgXent: %s, AvgTargetEnt: %s]\nprogress: [%s]\nFRAME_ACCURACY >> %s%% <<\n",
		start, figure(s[sumLoss]/mass), figure(s[sumEntropy]/mass), progress, figure(100*s[sumCorrect]/mass))
}

func figures(values []float64) string {
	var text strings.Builder
	for _, x := range values {
		text.WriteString(figure(x) + " ")
	}
	return text.String()
}
