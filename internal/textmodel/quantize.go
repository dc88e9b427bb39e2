package textmodel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/nn"
)

// vocabularyBits is for the matrices with a row for each token, which lose most by rounding.
const vocabularyBits = 8

// A quantizedMatrix is a weight that is quantized as it is read.
type quantizedMatrix struct {
	*nn.QuantizedWeight
	transposed bool // in the file
}

// Quantize has a new model keep its blocks' matrices in 8 or 4 bits, and its table of tokens and a decoder's output in
// 8. [Checkpoint.LoadModel] then loads it.
func (m *Model) Quantize(bits int) {
	bitsOf := map[*Linear]int{}
	for _, b := range m.blocks {
		for _, l := range []*Linear{b.query, b.key, b.value, b.fused, b.output, b.gate, b.up, b.down} {
			bitsOf[l] = bits
		}
	}
	m.quantized = map[string]quantizedMatrix{}
	// GPT-2's last hidden state has a few huge elements, which magnify any rounding in its output.
	if m.Config.Type != "gpt2" {
		m.quantizeTokens()
		if m.Config.Decoder() {
			bitsOf[m.output] = vocabularyBits // if it has a weight of its own, and so is among the layers
		}
	}
	for path, layer := range m.Layers {
		if l, ok := layer.(*Linear); ok && bitsOf[l] > 0 {
			l.Weight, l.Quantized = nil, nn.NewQuantizedWeight(l.Out, l.In, bitsOf[l])
			m.quantized[path+".weight"] = quantizedMatrix{l.Quantized, l.Transposed}
		}
	}
}

func (m *Model) quantizeTokens() {
	table := nn.NewQuantizedWeight(m.Config.Vocabulary, m.Config.Width, vocabularyBits)
	for name, layer := range m.Layers {
		if layer == any(m.tokens) {
			m.Layers[name], m.quantized[name] = table, quantizedMatrix{table, false}
		}
	}
	if m.output != nil && m.output.Weight == m.tokens {
		m.output.Weight, m.output.Quantized = nil, table
	}
	m.tokens, m.quantizedTokens = nil, table
}

// floatVars returns the variables that are not parts of a quantized weight.
func (m *Model) floatVars() *kiln.VarSet {
	return kiln.Vars(m).Filter(func(name string, _ *kiln.Var) bool {
		_, quantized := m.quantized[name[:max(strings.LastIndex(name, "."), 0)]]
		return !quantized
	})
}

// LoadModel is [Checkpoint.Load] for the whole of a model, which may be quantized.
func (ck *Checkpoint) LoadModel(ctx context.Context, eng *kiln.Engine, m *Model) error {
	var files []string
	for _, name := range slices.Sorted(maps.Keys(m.quantized)) {
		if !ck.has(name) {
			return fmt.Errorf("%s lacks weights that its %s calls for: %s", ck.folder.Name, ConfigFile, name)
		}
		files = append(files, ck.tensors[name].file)
	}
	err := ck.Load(ctx, eng, m.floatVars())
	if err != nil {
		return err
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		err = ck.quantizeFile(ctx, eng, file, m.quantized)
		if err != nil {
			return errors.Join(ck.folder.fault(file, err), eng.Release(kiln.Vars(m)))
		}
	}
	return nil
}

func (ck *Checkpoint) quantizeFile(
	ctx context.Context, eng *kiln.Engine, file string, weights map[string]quantizedMatrix,
) error {
	f, err := ck.folder.FS.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	r, err := safetensors.NewReader(untilDone(ctx, f))
	for i := 0; err == nil && i < len(r.Tensors); i++ {
		t := r.Tensors[i]
		if w, ok := weights[t.Name]; ok {
			err = w.read(eng, r, t)
		} else {
			err = r.Next(1, func([]byte) {})
		}
	}
	return err
}

var floatTypes = map[string]ir.DType{"F16": ir.F16, "BF16": ir.BF16, "F32": ir.F32, "F64": ir.F64}

// read quantizes a file's next tensor, a few rows at a time.
func (w quantizedMatrix) read(eng *kiln.Engine, r *safetensors.Reader, t safetensors.Tensor) error {
	d, want := floatTypes[t.DType], w.Shape()
	rows, columns := want[0], want[1]
	unit := columns * d.Size()
	if w.transposed {
		slices.Reverse(want)
		unit *= rows
	}
	if !d.Valid() || !slices.Equal(t.Shape, want) {
		return fmt.Errorf("%s is %s%v in the file but floats %v in the model",
			t.Name, strings.ToLower(t.DType), t.Shape, want)
	}
	err := w.Fill(eng, func(yield func(*kiln.Array, error) bool) {
		wanted := true
		err := r.Next(unit, func(piece []byte) {
			if w.transposed {
				piece = transposed(piece, columns, rows, d.Size())
			}
			shape := ir.Shape{len(piece) / d.Size() / columns, columns}
			wanted = wanted && yield(bridge.Array(ir.Type{DType: d, Shape: shape}, piece).(*kiln.Array), nil)
		})
		if wanted && err != nil {
			yield(nil, err)
		}
	})
	if err != nil {
		return fmt.Errorf("%s: %w", t.Name, err)
	}
	return nil
}

// transposed returns the transpose of a matrix whose elements have the given size.
func transposed(data []byte, rows, columns, size int) []byte {
	out := raw.Make(len(data))
	for i := range rows {
		for j := range columns {
			copy(out[(j*rows+i)*size:][:size], data[(i*columns+j)*size:])
		}
	}
	return out
}
