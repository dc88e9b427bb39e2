package kaldi

import (
	"context"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/train"
)

func (j *job) task(net *Network) train.Task {
	return train.Task{
		Model: net, Optimizer: j.descent, Loss: j.loss, State: j.carry.State, Summed: true,
		BeforeUpdate: func(frames kiln.Tensor) { j.descent.Frames = frames },
	}
}

// loss scores the next batch, and returns the sum to descend.
func (j *job) loss(m *train.Meter, arrays ...kiln.Tensor) kiln.Tensor {
	var in batch.Inputs
	if j.shuffler != nil {
		in.Features, in.Targets = j.shuffler.Next(m.Graph())
	} else {
		in = batch.Unpack(arrays)
	}
	if j.truncate > 0 {
		in.Rows.Carry, in.Rows.Resumes = &j.carry, in.Marked
	}
	m.Count(in.Targets.Frames())

	value, scores := j.objective.Measure(j.model, in.Features, in.Rows, in.Targets)
	hasAccuracy := false
	for i, s := range scores {
		if !s.Entropy.IsZero() {
			s.Loss = s.Loss.Sub(s.Entropy)
		}
		if j.scales != nil {
			scale := m.Graph().Read(j.scales).At(0, i)
			s.Loss = s.Loss.Mul(scale.Mul(j.objective.Tasks[i].Weight))
			if !s.Correct.IsZero() {
				s.Correct = s.Correct.Cast(kiln.Float32).Mul(scale)
			}
		}
		m.Add("loss", s.Loss)
		if !hasAccuracy && !s.Correct.IsZero() {
			hasAccuracy = true
			m.Add("accuracy", s.Correct)
		}
	}
	return value
}

// scaled is a source that sets its job's scales for each pass.
type scaled struct {
	data.Source
	job    *job
	corpus *Corpus
	scales []float64 // once they are known
}

func (s *scaled) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) {
		var err error
		if s.scales == nil {
			s.scales, err = s.measure(ctx)
		}
		if err == nil {
			err = s.job.eng.Set(s.job.scales, kiln.NewArray(s.scales))
		}
		if err != nil {
			yield(nil, err)
			return
		}
		s.Source.Open(ctx, e)(yield)
	}
}

func (s *scaled) measure(ctx context.Context) ([]float64, error) {
	o := s.job.objective
	scales := make([]float64, len(o.Tasks))
	err := s.corpus.eachFrame(ctx, s.job.classes, func(u *batch.Utterance, frame int, weight float64) {
		for i, task := range o.Tasks {
			scales[i] += weight * o.Mass(task, u.Targets.Frame(frame))
		}
	})
	if err != nil {
		return nil, err
	}
	for i, mass := range scales {
		if mass > 0 {
			scales[i] = float64(s.corpus.frames) / mass
		}
	}
	return scales, nil
}
