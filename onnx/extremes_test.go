package onnx_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/testing/fuzztest"
	"github.com/kiln/kiln/onnx"
)

// integers makes a case's short integer inputs constants, and returns the first integer of each of those, of each
// attribute and of each input's shape, and the last too.
func integers(t *testing.T, folder string, g *wire.Graph) (all []*int) {
	add := func(list []int) {
		for i := 0; i < len(list); i += max(len(list)-1, 1) {
			all = append(all, &list[i])
		}
	}
	for i, v := range g.Inputs {
		file, err := os.ReadFile(filepath.Join(folder, "test_data_set_0", fmt.Sprintf("input_%d.pb", i)))
		if err != nil || v.Element.DType() != ir.I64 || v.Container != "" || len(v.Dims) > 1 {
			for axis := 0; axis < len(v.Dims); axis += max(len(v.Dims)-1, 1) {
				all = append(all, &v.Dims[axis].Length)
			}
			continue
		}
		constant, err := wire.ParseTensor(file)
		if err != nil {
			t.Fatal(err)
		}
		constant.Name, g.Initializers = v.Name, append(g.Initializers, constant)
		add(raw.As[int](constant.Data))
	}
	for _, n := range g.Nodes {
		for _, a := range n.Attrs {
			add(a.Ints)
		}
	}
	return all
}

// TestExtremeIntegers makes changes that a fuzzer of bytes seldom does, since they alter the lengths around them.
func TestExtremeIntegers(t *testing.T) {
	if testing.Short() {
		t.Skip("it loads thousands of models")
	}
	for _, folder := range suiteFolders(t) {
		m, err := wire.ReadFile(filepath.Join(folder, "model.onnx"))
		if err != nil || len(m.Graph.Nodes) > 1 {
			continue
		}
		for i, integer := range integers(t, folder, m.Graph) {
			own := *integer
			for _, *integer = range []int{1 << 30, 1 << 40, math.MaxInt64, math.MinInt64} {
				name := fmt.Sprintf("%s with integer %d at %d", filepath.Base(folder), i, *integer)
				fuzztest.Bounded(t, traced, func() { _, err = onnx.Read(bytes.NewReader(m.Marshal())) })
				if err != nil && strings.Contains(err.Error(), ": panic: ") {
					t.Errorf("%s: %v", name, err)
				}
			}
			*integer = own
		}
	}
}
