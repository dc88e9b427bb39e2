package textjob

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/pretrained"
)

type predictFlags struct {
	Top     int         `min:"1" default:"1" help:"How many of the likeliest labels to print."`
	JSON    bool        `help:"Print a line of JSON for each text."`
	Input   inputFlags  `embed:""`
	Weights weightFlags `embed:""`
}

// Predict implements [job.Predictor].
func (k *Kind) Predict(ctx context.Context, req job.Request) error {
	f := &k.predict
	if err := f.Input.check(); err != nil {
		return err
	}
	var usage pretrained.Usage
	opts := []pretrained.Option{pretrained.Count(&usage)}
	addOption(&opts, f.Input.MaxLength, pretrained.MaxLength)
	return f.Weights.withModel(ctx, req, func(model *pretrained.Model) error {
		if _, err := model.Classify(ctx, nil, opts...); err != nil { // a fault that is no line's
			return err
		}
		return f.Input.process(ctx, req.Console, func(w io.Writer, lines []line) (int, error) {
			labels, err := classify(ctx, model, lines, opts)
			for i := 0; i < len(labels) && err == nil; i++ {
				err = f.print(w, lines[i].texts, labels[i])
			}
			return usage.Cut, err
		})
	})
}

func classify(
	ctx context.Context, model *pretrained.Model, lines []line, opts []pretrained.Option,
) ([][]pretrained.Label, error) {
	if len(lines[0].texts) == 1 {
		return model.Classify(ctx, firstTexts(lines), opts...)
	}
	pairs := make([][2]string, len(lines))
	for i, l := range lines {
		pairs[i] = [2]string(l.texts)
	}
	return model.ClassifyPairs(ctx, pairs, opts...)
}

type guess struct {
	Class       string  `json:"class"`
	Probability float32 `json:"probability"`
}

// prediction is a line of --json. A model with one label gives a score, and any other gives guesses.
type prediction struct {
	Text  *string  `json:"text,omitzero"`
	Pair  []string `json:"pair,omitzero"`
	Score *float32 `json:"score,omitzero"`
	*guess
	Top []guess `json:"top,omitzero"`
}

func (f *predictFlags) print(w io.Writer, texts []string, labels []pretrained.Label) error {
	p := prediction{Pair: texts}
	if len(texts) == 1 {
		p = prediction{Text: &texts[0]}
	}
	var columns []string
	for _, text := range texts {
		columns = append(columns, job.Quoted(text))
	}
	if len(labels) == 1 {
		p.Score, columns = &labels[0].Score, append(columns, fmt.Sprintf("%.4f", labels[0].Score))
	} else {
		for _, label := range labels[:min(f.Top, len(labels))] {
			p.Top = append(p.Top, guess{label.Name, label.Score})
			columns = append(columns, job.Quoted(label.Name), fmt.Sprintf("%.4f", label.Score))
		}
		p.guess = &p.Top[0]
	}
	if f.JSON {
		return printJSON(w, p)
	}
	_, err := fmt.Fprintln(w, strings.Join(columns, "\t"))
	return err
}
