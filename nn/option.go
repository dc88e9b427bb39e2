package nn

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/optset"
)

// An Option configures a layer or a function. Each of those lists the options that it has.
type Option optset.Option[options]

func option(name string, value any) Option {
	return optset.New[Option](name, nil, func(o *options) { o.given[name] = value })
}

// options holds what a layer was given, and what was wrong with it.
type options struct {
	given map[string]any
	err   error
}

func parse(opts []Option, accepted ...string) options {
	o := options{given: map[string]any{}}
	o.err = optset.Apply(&o, "it", opts, accepted...)
	return o
}

// require notes a fault unless ok.
func (o *options) require(ok bool, format string, args ...any) {
	if !ok && o.err == nil {
		o.err = fmt.Errorf(format, args...)
	}
}

// check stops x's trace if there was a fault.
func (o options) check(x kiln.Tensor) options {
	if o.err != nil {
		x.Graph().Fail("%v", o.err)
	}
	return o
}

func (o options) has(name string) bool {
	_, ok := o.given[name]
	return ok
}

func get[T any](o options, name string, otherwise T) T {
	if value, ok := o.given[name]; ok {
		return value.(T)
	}
	return otherwise
}

// NoBias leaves out a layer's bias.
func NoBias() Option { return option("NoBias", true) }

// WeightType sets the type of a layer's weight and bias. The default is Float32. In BFloat16 or Float16 they take half
// the memory, which suits weights that are not trained. An input of a wider type gives a result of that type.
func WeightType(d kiln.DType) Option { return option("WeightType", d) }

func (o options) weightType() kiln.DType { return get(o, "WeightType", kiln.Float32) }
