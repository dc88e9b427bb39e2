package cudnn

import (
	"errors"
	"fmt"
	"math"
)

// Strides are the elements from one index to the next on the first three axes of a tensor of shape
// [batch, heads, rows, columns]. Its columns are adjacent. The stride of an axis of size 1 is ignored.
type Strides struct{ Batch, Head, Row int64 }

// Attention describes O = dropout(softmax(mask(Scale·Q·Kᵀ + Bias)))·V, or its gradients, in memory that is
// linear in the lengths. Results are overwritten. It is comparable, so it can be a map's key.
//
//	Q, DQ  [Batch, Heads, QueryLen, HeadSize]
//	K, DK  [Batch, KVHeads, KeyLen, HeadSize]
//	V, DV  [Batch, KVHeads, KeyLen, ValueSize]
//	O, DO  [Batch, Heads, QueryLen, ValueSize]
//	Bias   [Batch, Heads, QueryLen, KeyLen]
//	Stats  [Batch, Heads, QueryLen], dense F32: the log of the sum of exponentials of each row of scores
type Attention struct {
	Backward bool // compute DQ, DK and DV from DO and all the operands of the forward pass, Stats included
	Stats    bool // the forward pass also writes Stats
	Type     Type // F16 or BF16, of all but Stats

	Batch, Heads        int
	KVHeads             int // each serves Heads/KVHeads adjacent query heads
	QueryLen, KeyLen    int
	HeadSize, ValueSize int

	Q, K, V, O     Strides // positive multiples of 8
	DO, DQ, DK, DV Strides // likewise, with Backward

	Scale   float32 // positive, usually 1/√HeadSize
	Causal  bool    // query i sees the keys up to i
	HasBias bool    // it has no gradient
	Bias    Strides // 0 broadcasts along that axis
	Dropout float32 // the share of weights dropped; the same Seed and Offset drop the same ones in both passes

	Deterministic bool  // Backward gives the same bits at each run, for about 2·Batch·Heads·QueryLen·KeyLen bytes
	MaxWorkspace  int64 // bytes that a plan may ask for; 0 means any number
}

func (a Attention) String() string {
	s := "forward"
	if a.Backward {
		s = "backward"
	}
	if a.Causal {
		s += " causal"
	}
	return fmt.Sprintf("%s attention of %v, batch %d, %d heads on %d, %d queries on %d keys, head sizes %d and %d",
		s, a.Type, a.Batch, a.Heads, a.KVHeads, a.QueryLen, a.KeyLen, a.HeadSize, a.ValueSize)
}

// Supported returns nil if a can be expected to work with that [Version] on a GPU whose compute capability is
// sm, as 10*major + minor. If a is valid but cannot, the error wraps [ErrNoEngine]. It loads no library.
// Ask before [Plans], which may still find no engine. For training, ask about the backward pass too.
func (a Attention) Supported(version, sm int) error {
	err := a.validate(version)
	if err == nil {
		err = a.fitsGPU(version, sm/10)
	}
	if err != nil {
		return fmt.Errorf("%v: %w", a, err)
	}
	return nil
}

func noEngine(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrNoEngine, fmt.Sprintf(format, args...))
}

func (a Attention) fitsGPU(version, major int) error {
	widest := 128
	if major == 9 || !a.Backward && version >= 91000 {
		widest = 256
	}
	switch {
	case major < 8:
		return noEngine("it needs compute capability 8")
	case max(a.HeadSize, a.ValueSize) > widest:
		return noEngine("head sizes are at most %d here", widest)
	case a.Backward && a.Deterministic && major == 10:
		return noEngine("on compute capability 10 the heuristic does not choose a deterministic engine")
	}
	return nil
}

// validate checks what does not depend on the GPU.
func (a Attention) validate(version int) error {
	switch {
	case min(a.Batch, a.Heads, a.KVHeads, a.QueryLen, a.KeyLen, a.HeadSize, a.ValueSize) < 1:
		return errors.New("sizes must be positive")
	case a.Heads%a.KVHeads != 0:
		return errors.New("the key and value heads must divide the query heads")
	case !(a.Dropout >= 0 && a.Dropout <= 1):
		return fmt.Errorf("dropout is %v, not from 0 to 1", a.Dropout)
	case version < 90600, version == 91000, version == 91001:
		return noEngine("it needs cuDNN 9.6 or later, other than 9.10.0 and 9.10.1")
	case !a.Type.isHalf():
		return noEngine("it needs f16 or bf16")
	case a.HeadSize%8 != 0 || a.ValueSize%8 != 0:
		return noEngine("head sizes must be multiples of 8")
	case a.KeyLen == 1, max(a.QueryLen, a.KeyLen) > math.MaxInt32:
		return noEngine("it needs 2 keys or more, and lengths below 2^31")
	case a.QueryLen == 1 && a.Causal && version < 91000:
		return noEngine("a mask on a single query needs cuDNN 9.10")
	case a.Dropout == 1:
		return noEngine("dropout must be below 1")
	case !(a.Scale > 0) || a.Scale > math.MaxFloat32:
		return noEngine("the scale must be positive and finite")
	case a.HasBias && min(a.Bias.Batch, a.Bias.Head, a.Bias.Row) < 0:
		return noEngine("the strides of Bias must not be negative")
	}
	names := []string{"Q", "K", "V", "O", "DO", "DQ", "DK", "DV"}
	if !a.Backward {
		names = names[:4]
	}
	for _, name := range names {
		strides := a.layout(name).strides[:3]
		for _, stride := range strides {
			if stride < 1 || stride%8 != 0 {
				return noEngine("the strides of %s, %v, must be positive multiples of 8", name, strides)
			}
		}
	}
	return nil
}

// layout returns that of the operand with that name.
func (a Attention) layout(name string) layout {
	s := map[string]Strides{"Q": a.Q, "K": a.K, "V": a.V, "O": a.O, "DO": a.DO, "DQ": a.DQ, "DK": a.DK,
		"DV": a.DV}[name]
	switch name {
	case "Q", "DQ":
		return s.layout(a.Batch, a.Heads, a.QueryLen, a.HeadSize)
	case "K", "DK":
		return s.layout(a.Batch, a.KVHeads, a.KeyLen, a.HeadSize)
	case "V", "DV":
		return s.layout(a.Batch, a.KVHeads, a.KeyLen, a.ValueSize)
	}
	return s.layout(a.Batch, a.Heads, a.QueryLen, a.ValueSize)
}

// biasLayout broadcasts over the batch and the heads by a size of 1, and over the rows by a stride of 0.
func (a Attention) biasLayout() layout {
	batch, heads := a.Batch, a.Heads
	if a.Bias.Batch == 0 {
		batch = 1
	}
	if a.Bias.Head == 0 {
		heads = 1
	}
	return a.Bias.layout(batch, heads, a.QueryLen, a.KeyLen)
}

// layout gives an axis of size 1 the stride that spans the axes after it, since engines check it like any other.
func (s Strides) layout(batch, heads, rows, columns int) layout {
	l := layout{widen([]int{batch, heads, rows, columns}), []int64{s.Batch, s.Head, s.Row, 1}}
	span := int64(columns)
	for i := 2; i >= 0; i-- {
		if l.dims[i] == 1 {
			l.strides[i] = span
		}
		span = max(span, l.dims[i]*l.strides[i])
	}
	return l
}

func (a Attention) policy() policy {
	p := policy{maxWorkspace: a.MaxWorkspace}
	if a.Backward && a.Deterministic {
		p.excludedNotes = []constant{noteNondeterministic}
	}
	return p
}
