package kiln

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Init gives a variable its first value. The zero Init gives zeros.
//
// Random values come from the engine's [Seed] and the order in which the engine meets its variables, so the same
// code gives the same weights on every device.
type Init struct {
	constant float64
	draw     func(*rand.PCG, []float64)
	toWhole  func(float64) float64 // rounds a draw for an integer type
	invalid  error
	array    *Array
	hasArray bool
	source   *Var   // a clone starts from its original's value
	zeroed   [2]int // a range of elements
}

// Constant sets every element to x.
func Constant(x float64) Init { return Init{constant: x} }

// Uniform draws each element evenly from lo up to hi. Integers are rounded down.
func Uniform(lo, hi float64) Init {
	if !(lo <= hi && hi-lo <= math.MaxFloat64) {
		return Init{invalid: fmt.Errorf("kiln.Uniform(%v, %v) needs finite bounds, the lower first", lo, hi)}
	}
	return Init{toWhole: math.Floor, draw: func(source *rand.PCG, out []float64) {
		for i := range out { // as Rand.Float64 does, without its call through an interface
			out[i] = lo + (hi-lo)*(float64(int64(source.Uint64()<<11>>11))/(1<<53))
		}
	}}
}

// Normal draws each element from a normal distribution. Integers are rounded to the nearest.
func Normal(mean, deviation float64) Init {
	if !(deviation >= 0 && math.Abs(mean)+deviation <= math.MaxFloat64) {
		return Init{invalid: fmt.Errorf("kiln.Normal(%v, %v) needs finite numbers, and a deviation of at least 0",
			mean, deviation)}
	}
	return Init{toWhole: math.Round, draw: func(source *rand.PCG, out []float64) {
		r := rand.New(source)
		for i := range out {
			out[i] = mean + deviation*r.NormFloat64()
		}
	}}
}

// Values takes the elements of an array, in row-major order. A host array must not change while the variable is in
// use; one on a device, or still on its way, is read now.
func Values(a *Array) Init {
	if a != nil && (a.engine != nil || a.run != nil) {
		a = a.Cast(a.DType()) // reading it later would need an engine's lock, which is held by then
	}
	return Init{array: a, hasArray: true}
}

// data returns the first value of a variable of type t, or nil for zeros.
func (init Init) data(t ir.Type, seed, ordinal uint64) ([]byte, error) {
	switch {
	case init.hasArray:
		data, err := init.array.bytes(context.Background())
		return ir.ConvertData(data, init.array.typ.DType, t.DType), err
	case init.draw == nil && init.constant == 0:
		return nil, nil
	}
	data, size := raw.Make(t.Bytes()), t.DType.Size()
	inChunks(t.Shape.Size(), func(chunk, from, to int) {
		source := rand.NewPCG(mix(seed), mix(ordinal<<32|uint64(chunk)))
		for block := slices.Repeat([]float64{init.constant}, min(to-from, 1024)); from < to; from += len(block) {
			block = block[:min(len(block), to-from)]
			if init.draw != nil {
				init.draw(source, block)
				for i := 0; !t.DType.IsFloat() && i < len(block); i++ {
					block[i] = init.toWhole(block[i])
				}
			}
			ir.ConvertInto(data[from*size:], raw.Bytes(block), ir.F64, t.DType)
		}
	})
	clear(data[init.zeroed[0]*size : init.zeroed[1]*size])
	return data, nil
}

// mix spreads nearby seeds apart, by the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// inChunks divides n elements into chunks of a fixed size, so that results do not depend on the number of
// processors, and fills them side by side.
func inChunks(n int, fill func(chunk, from, to int)) {
	const size = 1 << 18
	var chunks sync.WaitGroup
	for from := 0; from < n; from += size {
		chunks.Go(func() { fill(from/size, from, min(from+size, n)) })
	}
	chunks.Wait()
}
