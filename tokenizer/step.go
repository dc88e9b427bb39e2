package tokenizer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxSteps     = 256 // in one part of the pipeline
	maxNesting   = 8   // of sequences of steps
	maxInsertion = 256 // bytes that a step may put in place of a match, or before a text or a token
)

// A step is one object of tokenizer.json that has a "type". Its settings are taken one by one, so that any which
// remain are known to be ones that this package lacks. It keeps its first error.
type step struct {
	place, kind string
	settings    map[string]jsontext.Value
	err         error
}

func newStep(place string, settings map[string]jsontext.Value) *step {
	s := &step{place: place, settings: settings}
	s.kind = optional(s, "type", "")
	return s
}

// readSteps returns the steps of one part of the pipeline. A step of type Sequence lists others under the key members.
func readSteps(place, members string, config jsontext.Value) (steps []*step, err error) {
	var read func(config jsontext.Value, depth int) error
	read = func(config jsontext.Value, depth int) error {
		var settings map[string]jsontext.Value
		if config.Kind() != '{' || json.Unmarshal(config, &settings) != nil {
			return fmt.Errorf("%s: a step must be an object that has each setting once", place)
		}
		if len(steps) == maxSteps || depth > maxNesting {
			return fmt.Errorf("%s: the limit is %d steps, nested %d deep", place, maxSteps, maxNesting)
		}
		s := newStep(place, settings)
		if s.kind != "Sequence" {
			steps = append(steps, s)
			return nil
		}
		for _, member := range required[[]jsontext.Value](s, members) {
			if err := read(member, depth+1); err != nil {
				return err
			}
		}
		return s.done()
	}
	if !isNull(config) {
		err = read(config, 0)
	}
	return steps, err
}

func isNull(v jsontext.Value) bool { return len(v) == 0 || v.Kind() == 'n' }

func optional[T any](s *step, name string, otherwise T) T {
	raw := s.settings[name]
	delete(s.settings, name)
	if isNull(raw) {
		return otherwise
	}
	var value T
	if err := json.Unmarshal(raw, &value); err != nil {
		s.fail(fmt.Errorf("%q cannot be %.60s", name, []byte(raw)))
		return otherwise
	}
	return value
}

func required[T any](s *step, name string) (value T) {
	if isNull(s.settings[name]) {
		s.fail(fmt.Errorf("%q is missing", name))
	}
	return optional(s, name, value)
}

// character returns a setting that must be one character.
func (s *step) character(name string) string {
	c := required[string](s, name)
	if utf8.RuneCountInString(c) != 1 {
		s.fail(fmt.Errorf("%q must be one character", name))
	}
	return c
}

// insertion returns a setting that is text to put into others.
func (s *step) insertion(name, otherwise string) string {
	text := optional(s, name, otherwise)
	if len(text) > maxInsertion {
		s.fail(fmt.Errorf("%q is longer than the limit of %d bytes", name, maxInsertion))
	}
	return text
}

func (s *step) ignore(names ...string) {
	for _, name := range names {
		delete(s.settings, name)
	}
}

func (s *step) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *step) unsupported() {
	if s.kind == "" {
		s.fail(errors.New(`"type" is missing`))
	}
	s.fail(fmt.Errorf("this type is %w", errUnsupported))
}

// errUnsupported reads well in a sentence, and is [errors.ErrUnsupported] to callers.
var errUnsupported error = unsupportedError{}

type unsupportedError struct{}

func (unsupportedError) Error() string { return "not supported" }
func (unsupportedError) Unwrap() error { return errors.ErrUnsupported }

// done returns the step's first error, or names a setting that nothing took.
func (s *step) done() error {
	for _, name := range slices.Sorted(maps.Keys(s.settings)) {
		if !isNull(s.settings[name]) {
			s.fail(fmt.Errorf("the setting %q is %w", name, errUnsupported))
		}
	}
	switch {
	case s.err == nil:
		return nil
	case s.kind == "":
		return fmt.Errorf("%s: %w", s.place, s.err)
	}
	return fmt.Errorf("%s %q: %w", s.place, s.kind, s.err)
}
