package feed

import "iter"

// How async workers take an epoch's batches, in package train and in Kaldi's tools alike.
const (
	// ExchangeEvery is the number of steps between a worker's exchanges, unless it is given.
	ExchangeEvery = 8
	// ClosingSteps is how many of its last batches the first worker keeps until the others have given their whole
	// changes. The sum of those overshoots where the loss is steep, and these steps take that back.
	ClosingSteps = 16
)

// Left is about how many tuples of an epoch are still to be used, the latest that was yielded included.
type Left int64

// Countdown is a source that cannot be read ahead, since a tuple lasts only until the next, but knows how far it is
// from its end.
type Countdown interface{ Left() Left }

// Ending reads n values ahead, and calls reached before it yields the last n.
func Ending[T any](values iter.Seq2[T, error], n int, reached func()) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var held []T
		for value, err := range values {
			if err != nil {
				yield(value, err)
				return
			}
			held = append(held, value)
			if len(held) > n {
				if !yield(held[0], nil) {
					return
				}
				held = held[1:]
			}
		}
		reached()
		for _, value := range held {
			if !yield(value, nil) {
				return
			}
		}
	}
}
