package onnx_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/fuzztest"
	"github.com/kiln/kiln/onnx"
)

// weighty returns a model whose weights take so many bytes, in equal parts.
func weighty(d ir.DType, size, parts int) []byte {
	g, data := graph(op("y = Sum x")), make([]byte, size/parts)
	for i := range parts {
		typ := ir.Type{Shape: ir.Shape{len(data) / d.Size()}}
		w := &wire.Tensor{Name: fmt.Sprint("w", i), Element: wire.ElementOf(d), Type: typ, Data: data}
		g.Initializers, g.Nodes[0].Inputs = append(g.Initializers, w), append(g.Nodes[0].Inputs, w.Name)
	}
	return encode(g)
}

func TestLoadingCopiesNoWeights(t *testing.T) {
	const size = 32 << 20
	file := weighty(ir.F16, size, 1)
	fuzztest.Bounded(t, size*11/10, func() {
		_, err := onnx.Read(bytes.NewReader(file))
		must(t, err)
	})
}

func TestAFalseLengthTakesNoMemory(t *testing.T) {
	var file []byte
	for depth, field := range []protowire.Number{7, 5, 9} { // the graph, an initializer and its data
		file = protowire.AppendVarint(protowire.AppendTag(file, field, protowire.BytesType), uint64(1<<30-16*depth))
	}
	fuzztest.Bounded(t, 0, func() {
		_, err := onnx.Read(bytes.NewReader(file))
		wantError(t, err, "cut off")
	})
}

// BenchmarkLoadMemory reports all that loading allocates, which bounds its peak, as a multiple of the weights.
func BenchmarkLoadMemory(b *testing.B) {
	const size = 256 << 20
	for _, d := range []ir.DType{ir.F32, ir.BF16} {
		for _, parts := range []int{1, 64} {
			b.Run(fmt.Sprintf("%v/tensors=%d", d, parts), func(b *testing.B) {
				path := filepath.Join(b.TempDir(), "model.onnx")
				must(b, os.WriteFile(path, weighty(d, size, parts), 0o666))
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				for b.Loop() {
					_, err := onnx.Load(path)
					must(b, err)
				}
				runtime.ReadMemStats(&after)
				b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(b.N)/size, "peak/weights")
			})
		}
	}
}
