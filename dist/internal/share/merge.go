package share

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Op says what an engine and the store do with a variable. merge.cu has the same bits.
type Op int

const (
	toStore Op = 1 << iota
	toEngine
	merging
)

// The ops. After each, the engine's reference is such that its change is what the store has not had yet.
const (
	Give     = toStore  // overwrites the store
	Take     = toEngine // overwrites the engine
	Push     = merging | toStore
	Pull     = merging | toEngine
	Exchange = merging | toStore | toEngine
)

// rule is how an element is merged when both the store and the engine have changed it.
type rule struct {
	dtype kiln.DType
	// average takes the mean of the two in place of adding both changes. A running statistic's changes all head for
	// the same value, so their sum would overshoot it.
	average bool
}

func ruleFor(v *kiln.Var) rule {
	d := v.DType()
	return rule{dtype: d, average: d == kiln.Bool || d.IsFloat() && !v.IsParam()}
}

// onHost applies an op to one variable. Only a merge needs a reference. An exchange of floats may leave the engine a
// share of its change.
func (r rule) onHost(op Op, kept float32, shared, own, ref []byte) {
	switch {
	case op == Give:
		copy(shared, own)
		copy(ref, own)
	case op == Take:
		copy(own, shared)
		copy(ref, shared)
	case r.dtype == kiln.Float32 && kept != 0:
		blend(kept, shared, own, ref)
	case r.dtype == kiln.Float64 && kept != 0:
		blend(float64(kept), shared, own, ref)
	case r.dtype == kiln.Float32:
		merge[float32](op, r.average, shared, own, ref)
	case r.dtype == kiln.Float64:
		merge[float64](op, r.average, shared, own, ref)
	case r.dtype == kiln.Int32:
		merge[int32](op, r.average, shared, own, ref)
	case r.dtype == kiln.Int64:
		merge[int64](op, r.average, shared, own, ref)
	case !r.dtype.IsFloat():
		merge[uint8](op, r.average, shared, own, ref)
	default:
		d, narrow := ir.DType(r.dtype), [][]byte{shared, own, ref}
		var wide [3][]byte
		for i := range wide {
			wide[i] = ir.ConvertData(narrow[i], d, ir.F32)
		}
		rule{kiln.Float32, r.average}.onHost(op, kept, wide[0], wide[1], wide[2])
		for i := range wide {
			copy(narrow[i], ir.ConvertData(wide[i], ir.F32, d))
		}
	}
}

// merge is the twin of the function in merge.cu.
func merge[T uint8 | int32 | int64 | float32 | float64](op Op, average bool, sharedBytes, ownBytes, refBytes []byte) {
	shared, own, ref := raw.As[T](sharedBytes), raw.As[T](ownBytes), raw.As[T](refBytes)
	for i, s := range shared {
		o, r := own[i], ref[i]
		var merged T
		switch {
		case o == r:
			merged = s
		case s == r:
			merged = o // exactly, so that one worker trains as it would alone
		case average:
			merged = (s + o) / 2
		default:
			merged = s + (o - r)
		}
		switch op {
		case Push:
			shared[i], ref[i] = merged, o
		case Pull:
			own[i], ref[i] = merged, s
		default:
			shared[i], own[i], ref[i] = merged, merged, merged
		}
	}
}

// blend is the twin of the function in merge.cu.
func blend[T float32 | float64](kept T, sharedBytes, ownBytes, refBytes []byte) {
	shared, own, ref := raw.As[T](sharedBytes), raw.As[T](ownBytes), raw.As[T](refBytes)
	for i, s := range shared {
		change := own[i] - ref[i]
		rest := kept * change
		s += change - rest
		shared[i], own[i], ref[i] = s, s+rest, s
	}
}
