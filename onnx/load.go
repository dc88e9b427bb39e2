package onnx

import (
	"fmt"
	"io"
	"strings"

	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// An Option changes how a model is loaded.
type Option struct{ apply func(*config) }

type config struct{ outputs []string }

// Outputs makes the named values of the graph the model's outputs, in place of its own. The nodes, weights and
// inputs that they do not need are left out, and need not be supported. It is the way to take off a model's head.
func Outputs(names ...string) Option {
	return Option{func(c *config) { c.outputs = append([]string{}, names...) }}
}

// UnsupportedError reports a model that uses something that kiln lacks.
type UnsupportedError struct {
	// Features lists all such things, each once and sorted, as in "op Det" or "type string".
	Features []string
}

func (e *UnsupportedError) Error() string {
	return "kiln does not support: " + strings.Join(e.Features, "; ")
}

// Load reads a model from a file. Weights that are stored in other files come only from its folder, or one below it;
// if the model is a link, they may be links to files beside its target. If the model uses anything that kiln lacks, the
// error wraps an [*UnsupportedError]. Shapes that do not fit each other are an error too, unless other lengths of the
// dynamic axes might mend that.
func Load(path string, opts ...Option) (*Model, error) {
	parsed, err := wire.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return newModel(path, parsed, opts)
}

// Read is [Load] for a model that holds all its weights, such as an embedded one.
func Read(r io.Reader, opts ...Option) (*Model, error) {
	const name = "ONNX model"
	if r == nil {
		return nil, fmt.Errorf("%s: the reader is nil", name)
	}
	parsed, err := wire.Read(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return newModel(name, parsed, opts)
}

func newModel(name string, parsed *wire.Model, opts []Option) (*Model, error) {
	var c config
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&c)
		}
	}
	plan, lacking, err := ops.NewPlan(name, parsed, c.outputs)
	if lacking != nil {
		err = &UnsupportedError{lacking}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &Model{Weights: plan.Weights(), plan: plan}, nil
}
