package layers

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/nn"
)

// Ids that are no class.
const (
	// Padding marks a row that is no frame.
	Padding = -100
	// Vacant fills up a frame's pairs.
	Vacant = -1
)

// Targets are the classes of each row, as [rows, pairs].
type Targets struct {
	IDs kiln.Tensor
	// Shares, for each pair, and Weights, for each row, are both left out if all would be 1.
	Shares, Weights kiln.Tensor
}

// Frames returns which rows are not padding.
func (t Targets) Frames() kiln.Tensor { return t.IDs.At(1, 0).NotEqual(Padding) }

// dense returns the targets of the classes from start on, as [rows, width], and which rows have any.
func (t Targets) dense(start, width int) (values, present kiln.Tensor) {
	const compared = 4 // up to this many pairs, comparing fuses with the loss and beats scattering
	g, ids := t.IDs.Graph(), t.IDs.Sub(start)
	inside := ids.GreaterEqual(0).And(ids.Less(width))
	values = g.Full(kiln.Float32, 0, ids.Dim(0), width)
	if ids.Dim(1) > compared {
		return values.ScatterAdd(1, kiln.Where(inside, ids, 0), kiln.Where(inside, t.Shares, 0)), inside.Max(1)
	}
	for i := range ids.Dim(1) {
		values = kiln.Where(ids.Slice(1, i, i+1).Equal(g.Arange(kiln.Int32, width)), t.Shares.Slice(1, i, i+1), values)
	}
	return values, inside.Max(1)
}

// Task is a loss on a run of outputs.
type Task struct {
	MSE          bool
	Start, Width int
	Weight       float64
}

// Objective is one of Kaldi's objective functions.
type Objective struct {
	Tasks []Task
	// Multitask leaves a frame out of each task that it has no target in.
	Multitask bool
}

// ParseObjective reads "xent", "mse", or "multitask" and then a loss, a width and a weight for each task, as in
// "multitask,xent,2456,1.0,mse,440,0.001". The widths must add up to the outputs.
func ParseObjective(text string, outputs int) (Objective, error) {
	o, err := parseTasks(text, outputs)
	if err != nil {
		return Objective{}, err
	}
	if last := o.Tasks[len(o.Tasks)-1]; last.Start+last.Width != outputs {
		return Objective{}, fmt.Errorf("the tasks of %q cover %d outputs, but the network has %d",
			text, last.Start+last.Width, outputs)
	}
	return o, nil
}

// CheckObjective reports a text that [ParseObjective] refuses for any network.
func CheckObjective(text string) error {
	_, err := parseTasks(text, 1)
	return err
}

func parseTasks(text string, outputs int) (Objective, error) {
	if text == "xent" || text == "mse" {
		return Objective{Tasks: []Task{{MSE: text == "mse", Width: outputs, Weight: 1}}}, nil
	}
	words := strings.Split(strings.ReplaceAll(text, ":", ","), ",")
	if words[0] != "multitask" || len(words) < 4 || len(words)%3 != 1 {
		return Objective{},
			fmt.Errorf("the objective function %q is not xent, mse or multitask,LOSS,WIDTH,WEIGHT,LOSS,WIDTH,WEIGHT",
				text)
	}
	o, start := Objective{Multitask: true}, 0
	for task := range slices.Chunk(words[1:], 3) {
		width, badWidth := strconv.ParseInt(task[1], 10, 32)
		weight, badWeight := strconv.ParseFloat(task[2], 64)
		valid := badWidth == nil && badWeight == nil && width > 0 && weight >= 0 && weight <= math.MaxFloat32
		if !valid || task[0] != "xent" && task[0] != "mse" {
			return Objective{},
				fmt.Errorf("the task %q is not xent or mse, a positive width, and a weight of at least 0",
					strings.Join(task, ","))
		}
		o.Tasks = append(o.Tasks, Task{task[0] == "mse", start, int(width), weight})
		start += int(width)
	}
	return o, nil
}

// Mass returns what a frame of weight 1 adds to [Score.Mass] of a task.
func (o Objective) Mass(task Task, pairs []kio.Pair) float64 {
	total, present := 0.0, !o.Multitask
	least := int32(math.MaxInt32)
	for i, p := range slices.Backward(pairs) { // the last of a repeated class counts
		repeated := p.ID >= least && slices.ContainsFunc(pairs[i+1:], func(later kio.Pair) bool {
			return later.ID == p.ID
		})
		least = min(least, p.ID)
		if id := int(p.ID) - task.Start; !repeated && id >= 0 && id < task.Width {
			total, present = total+float64(p.Weight), true
		}
	}
	if task.MSE && present {
		return 1
	}
	return total * total
}

// Score is what a task makes of each row. Each figure is weighted.
type Score struct {
	// Loss is the cross-entropy, or half the squared error.
	Loss kiln.Tensor
	// Mass is what the row adds to the divisor of the means.
	Mass kiln.Tensor
	// Entropy is that of the targets. It is left out for MSE, and for labels, which have none.
	Entropy kiln.Tensor
	// Correct is left out for MSE.
	Correct kiln.Tensor
}

// Measure runs a model on x. It returns a scalar whose gradient is nnet1's, and a score for each task.
func (o Objective) Measure(model Chain, x kiln.Tensor, r Rows, t Targets) (kiln.Tensor, []Score) {
	r.Nnet1 = true
	if t.Shares.IsZero() {
		if body, fused := model.WithoutLast(nnet.Softmax); fused && !o.Multitask && !o.Tasks[0].MSE {
			logits, labels := body.Forward(x, r), t.IDs.Reshape(-1)
			losses := nn.CrossEntropy(logits, labels, nn.IgnoreIndex(Padding), nn.ReduceNone())
			reported := losses.Minimum(-math.Log(tiny))
			return losses.Sum(), []Score{
				{Loss: reported, Mass: labels.NotEqual(Padding), Correct: logits.ArgMax(1).Equal(labels)},
			}
		}
		t.Weights = t.Frames().Cast(kiln.Float32)
		t.Shares = t.Weights.Unsqueeze(1)
	}
	outputs := model.Forward(x, r)
	errors, scores := make(tensors, len(o.Tasks)), make([]Score, len(o.Tasks))
	for i, task := range o.Tasks {
		wanted, present := t.dense(task.Start, task.Width)
		weights := t.Weights
		if o.Multitask {
			weights = kiln.Where(present, weights, 0)
		}
		y := outputs.Detach().Slice(1, task.Start, task.Start+task.Width)
		if task.MSE {
			scores[i] = Score{Loss: y.Sub(wanted).Square().Sum(1).Mul(weights).Mul(0.5), Mass: weights}
		} else {
			total := wanted.Sum(1)
			weights = weights.Mul(total)
			surprise := func(p kiln.Tensor) kiln.Tensor {
				return p.Add(tiny).Log().Mul(wanted).Sum(1).Mul(weights).Neg()
			}
			scores[i] = Score{
				surprise(y), weights.Mul(total), surprise(wanted),
				kiln.Where(y.ArgMax(1).Equal(wanted.ArgMax(1)), weights, 0),
			}
		}
		errors[i] = y.Sub(wanted).Mul(weights.Mul(task.Weight).Unsqueeze(1))
	}
	return outputs.Mul(kiln.Concat(1, errors...)).Sum(), scores
}
