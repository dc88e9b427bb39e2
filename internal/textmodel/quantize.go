package textmodel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

// quantization is what config.json says of weights that are saved quantized.
type quantization struct {
	Method  string `json:"quant_method"`
	Version int    `json:"version"`
	Bits    int    `json:"bits"`
}

const quantizationMethod, quantizationVersion = "kiln", 1

func (c *Config) checkBits() error {
	switch q := c.Quantization; {
	case q == nil:
	case q.Method != quantizationMethod:
		return lacks("quantization_config has the method %q, which kiln does not read: name the model that it was "+
			"made from, and give --quantize int8 or int4", q.Method)
	case q.Version != quantizationVersion:
		return lacks("quantization_config is of version %d, and this kiln reads %d", q.Version, quantizationVersion)
	case q.Bits != 8 && q.Bits != 4:
		return fmt.Errorf("quantization_config has %d bits, and must have 8 or 4", q.Bits)
	}
	return nil
}

// Quantize has the models that are made from now on keep their weights in 8 or 4 bits. Zero asks for those
// that an adapter was tuned over, and otherwise changes nothing.
func (ck *Checkpoint) Quantize(bits int) error {
	if q := ck.Config.Quantization; q != nil && bits != 0 && bits != q.Bits {
		return fmt.Errorf("%s is saved in %d bits: for %d, name the model that it was made from",
			ck.folder.Name, q.Bits, bits)
	}
	ck.bits = cmp.Or(bits, ck.bits)
	if f := ck.adapterFolder; ck.bits == 0 && ck.record.Bits > 0 {
		ck.bits = ck.record.Bits
		f.log.Info(fmt.Sprintf("the base of %s is quantized to int%d, as it was for tuning", f.Name, ck.bits))
	}
	return nil
}

// Bits returns those of a model's quantized weights, or 0.
func (ck *Checkpoint) Bits() int { return ck.bits }

// quantize has a model keep its blocks' matrices in 8 or 4 bits, and its table of tokens and a decoder's output in 8.
func (m *Model) quantize(bits int) {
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

// QuantizeLoaded quantizes a model of floats that is on an engine.
func (m *Model) QuantizeLoaded(eng *kiln.Engine, bits int) error {
	floats := maps.Collect(kiln.Vars(m).All())
	m.quantize(bits)
	for name, w := range m.quantized {
		values, err := eng.Get(floats[name])
		if err != nil {
			return err
		}
		data, err := bridge.ArrayData(values)
		if err == nil {
			err = w.Set(eng, w.rows(data, ir.DType(values.DType())))
		}
		if err := cmp.Or(err, eng.Release(kiln.Vars(floats[name]))); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// isFloat reports whether a variable is no part of a quantized weight.
func (m *Model) isFloat(name string, _ *kiln.Var) bool {
	_, quantized := m.quantized[name[:max(strings.LastIndex(name, "."), 0)]]
	return !quantized
}

// LoadModel is [Checkpoint.Load] for variables that include all of a model's quantized weights.
func (ck *Checkpoint) LoadModel(ctx context.Context, eng *kiln.Engine, m *Model, vars *kiln.VarSet) error {
	if ck.Config.Quantization != nil {
		return ck.Load(ctx, eng, vars)
	}
	byFile := map[string]map[string]quantizedMatrix{} // under their names there, which Rename does not change
	for _, name := range slices.Sorted(maps.Keys(m.quantized)) {
		if !ck.has(name) {
			return fmt.Errorf("%s lacks weights that its %s calls for: %s", ck.folder.Name, ConfigFile, name)
		}
		t := ck.tensors[name]
		if byFile[t.file] == nil {
			byFile[t.file] = map[string]quantizedMatrix{}
		}
		byFile[t.file][t.name] = m.quantized[name]
	}
	err := ck.Load(ctx, eng, vars.Filter(m.isFloat))
	if err != nil {
		return err
	}
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		err = ck.readWeights(ctx, file, func(r io.Reader) error { return quantizeFile(eng, r, byFile[file]) })
		if err != nil {
			return errors.Join(err, eng.Release(kiln.Vars(m)))
		}
	}
	return nil
}

// QuantizeFile fills weights from the matrices of their names in a file, with no copy of those in floats.
func QuantizeFile(eng *kiln.Engine, file io.Reader, weights map[string]*nn.QuantizedWeight) error {
	matrices := map[string]quantizedMatrix{}
	for name, w := range weights {
		matrices[name] = quantizedMatrix{QuantizedWeight: w}
	}
	return quantizeFile(eng, file, matrices)
}

func quantizeFile(eng *kiln.Engine, file io.Reader, weights map[string]quantizedMatrix) error {
	r, err := safetensors.NewReader(file)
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
			wanted = wanted && yield(w.rows(piece, d), nil)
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

// rows returns whole rows of the matrix, given a part of the file's tensor, or all of it if that is transposed.
func (w quantizedMatrix) rows(data []byte, d ir.DType) *kiln.Array {
	columns := w.Shape()[1]
	rows := len(data) / d.Size() / columns
	if w.transposed {
		data = transposed(data, columns, rows, d.Size())
	}
	return bridge.Array(ir.Type{DType: d, Shape: ir.Shape{rows, columns}}, data).(*kiln.Array)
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
