package data

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln"
)

// FromTokens returns the examples that a language model learns from. Each is two Int32 arrays: a window of length
// tokens, and the token that follows each of them. The tokens may be the bytes of a text. They are not copied, and
// those after the last whole window are left out. Its option is [Stride].
func FromTokens[T uint8 | uint16 | int32 | int64 | int](tokens []T, length int, opts ...Option) Source {
	c, err := configure("FromTokens", opts, "Stride")
	switch {
	case err != nil:
		return broken(err)
	case length < 1:
		return broken(fmt.Errorf("FromTokens: the length is %d, and must be at least 1", length))
	case len(tokens) <= length:
		return broken(fmt.Errorf("FromTokens: %d tokens are too few for a window of %d and the one after it",
			len(tokens), length))
	}
	stride := cmp.Or(c.stride, length)
	return indexed{n: (len(tokens)-length-1)/stride + 1, read: func(i int) ([]*kiln.Array, error) {
		window := make([]int32, length+1)
		for j := range window {
			token := int64(tokens[i*stride+j])
			if token < 0 || token > math.MaxInt32 {
				return nil, fmt.Errorf("token %d is %d, which is outside 0 to %d", i*stride+j, token, math.MaxInt32)
			}
			window[j] = int32(token)
		}
		return []*kiln.Array{kiln.NewArray(window[:length]), kiln.NewArray(window[1:])}, nil
	}}
}
