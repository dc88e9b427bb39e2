package tools

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/kaldi/table"
)

const transformHelp = "A model that is applied to each utterance first, and never trained"

// models is a model that has components, and a transform that fits it.
type models struct {
	transform, model layers.Chain
	first            string // the name of the one that takes the features
	dim              int    // of the features
}

func (s *session) readModels(transformName, modelName string) (*models, error) {
	transform := &nnet.Network{}
	if transformName != "" {
		var err error
		transform, err = nnet.ReadFile(s.ctx, transformName, s.env)
		if err != nil {
			return nil, fmt.Errorf("--feature-transform: %w", err)
		}
	}
	model, err := nnet.ReadFile(s.ctx, modelName, s.env)
	if err != nil {
		return nil, err
	}
	m := &models{layers.New(transform), layers.New(model), transformName, transform.InputDim()}
	switch {
	case len(m.model) == 0:
		return nil, fmt.Errorf("%s has no components", modelName)
	case len(m.transform) == 0:
		m.first, m.dim = modelName, model.InputDim()
	case transform.OutputDim() != model.InputDim():
		return nil, fmt.Errorf("the transform %s gives %d values a frame, but %s takes %d",
			transformName, transform.OutputDim(), modelName, model.InputDim())
	}
	return m, nil
}

func (m *models) checkFeatures(rspecifier string, u *batch.Utterance) error {
	err := batch.CheckFinite(&u.Features)
	if u.Features.Cols != m.dim {
		err = fmt.Errorf("its frames have %d values, but %s takes %d", u.Features.Cols, m.first, m.dim)
	}
	if err != nil {
		return fmt.Errorf("%s, utterance %s: %w", rspecifier, u.Key, err)
	}
	return nil
}

// features yields a table's matrices, each in memory of its own.
func (s *session) features(ctx context.Context, rspecifier string) batch.Utterances {
	return func(yield func(*batch.Utterance, error) bool) {
		r, err := table.Open(ctx, rspecifier, kio.Matrices, s.env)
		if err != nil {
			yield(nil, err)
			return
		}
		defer r.Close()
		for more := true; more; {
			u := &batch.Utterance{}
			u.Key, err = r.Next(&u.Features)
			if errors.Is(err, io.EOF) {
				return
			}
			more = yield(u, err) && err == nil
		}
	}
}
