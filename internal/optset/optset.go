// Package optset applies options of one type that several functions share, refusing those that would have no effect.
package optset

import (
	"fmt"
	"slices"
)

// Option changes a configuration of type C. The zero Option does nothing.
type Option[C any] struct {
	name string
	set  func(*C) error
}

// New returns an option with the name that its user wrote. An error from set says what is wrong with its value.
func New[C any](name string, set func(*C) error) Option[C] { return Option[C]{name, set} }

// Apply sets the option in config, if it is among those that the function allows.
func (o Option[C]) Apply(config *C, function string, allowed ...string) error {
	if o.set == nil {
		return nil
	}
	if !slices.Contains(allowed, o.name) {
		return fmt.Errorf("%s has no option %s", function, o.name)
	}
	if err := o.set(config); err != nil {
		return fmt.Errorf("%s: %s: %w", function, o.name, err)
	}
	return nil
}

// Positive reports a count that is less than 1.
func Positive(n int) error {
	if n < 1 {
		return fmt.Errorf("%d is less than 1", n)
	}
	return nil
}
