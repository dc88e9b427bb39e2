// Package optset backs the named options of kiln's packages. Several functions share one type of option, and each
// refuses those that would have no effect on it.
//
// A package declares "type Option optset.Option[config]", and makes each option with [New].
package optset

import (
	"fmt"
	"slices"
)

// Option changes a configuration of type C. The zero Option does nothing.
type Option[C any] struct{ setting *setting[C] }

type setting[C any] struct {
	name    string
	invalid error
	set     func(*C)
}

// New returns an option with the name that its user wrote. Unless it is nil, invalid says what is wrong with its value.
func New[O ~struct{ setting *setting[C] }, C any](name string, invalid error, set func(*C)) O {
	return O{&setting[C]{name, invalid, set}}
}

// Apply sets the options in config, if they are valid and among those that the function allows.
func Apply[O ~struct{ setting *setting[C] }, C any](config *C, function string, opts []O, allowed ...string) error {
	for _, opt := range opts {
		switch s := Option[C](opt).setting; {
		case s == nil:
		case !slices.Contains(allowed, s.name):
			return fmt.Errorf("%s has no option %s", function, s.name)
		case s.invalid != nil:
			return fmt.Errorf("%s: %s: %w", function, s.name, s.invalid)
		default:
			s.set(config)
		}
	}
	return nil
}

// Require returns an error with the message, unless ok.
func Require(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Positive reports a count that is less than 1.
func Positive(n int) error { return Require(n >= 1, "%d is less than 1", n) }

// Fraction reports a share that is less than 0, or is 1 or more.
func Fraction(x float64) error { return Require(x >= 0 && x < 1, "%v is not from 0 up to 1", x) }

// NotNil reports an argument that is nil.
func NotNil(isSet bool) error { return Require(isSet, "its argument is nil") }
