package onnx_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/onnx"
)

func forward(l nn.Layer) kiln.Step {
	return func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{l.Forward(in[0])} }
}

func nnet1(t *testing.T, text string) *kaldi.Network {
	path := filepath.Join(t.TempDir(), "nnet")
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	net, err := kaldi.ReadNetwork(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	return net
}

// batches are the sizes at which an export is run.
var batches = []int{1, 5}

// exports is a folder of models, with inputs for ONNX Runtime, and what kiln gives for each.
type exports struct {
	folder string
	wanted named
}

// add exports a model, and checks that importing it gives the same results.
func (e exports) add(t *testing.T, model nn.Layer, d kiln.DType, shape ...int) {
	eng, path := enginetest.Open(t, "cpu"), filepath.Join(e.folder, filepath.Base(t.Name()))
	var file bytes.Buffer
	if err := onnx.Export(&file, eng, forward(model), kiln.Vars(model),
		[]onnx.Value{{Name: "x", DType: d, Shape: append([]int{-1}, shape...)}}); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path+".onnx", file.Bytes(), 0o666); err != nil {
		t.Fatal(err)
	}
	imported, err := onnx.Read(&file)
	if err != nil {
		t.Fatal(err)
	}
	for _, size := range batches {
		in := enginetest.Random(size, append([]int{size}, shape...)...)
		if !d.IsFloat() {
			in = enginetest.Indexes(size, 11, in.Shape()...).Cast(d)
		}
		stem := fmt.Sprint(path, ".", size)
		e.wanted[stem] = enginetest.Run(t, eng, forward(model), []*kiln.Array{in})[0]
		enginetest.Near(t, "output", enginetest.Run(t, eng, imported.Apply, []*kiln.Array{in})[0], e.wanted[stem],
			enginetest.TolF32)
		if err := writeArrays(stem+".in", named{"x": in}); err != nil {
			t.Fatal(err)
		}
	}
}

// compare checks that ONNX Runtime agrees with kiln.
func (e exports) compare(t *testing.T) {
	onRuntime(t, e.folder)
	for stem, want := range e.wanted {
		got, err := runtimeResult(stem)
		if err != nil {
			t.Errorf("%s: %v", filepath.Base(stem), err)
			continue
		}
		enginetest.Near(t, filepath.Base(stem), got, want, enginetest.TolF32)
	}
}

func TestExportKaldi(t *testing.T) {
	all := exports{t.TempDir(), named{}}
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data", "kaldi", "nnets"), "*", "model.nnet"))
	if len(paths) == 0 {
		t.Fatal("the shared data has no nnet1 models")
	}
	if testing.Short() {
		paths = paths[:1]
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			net, err := kaldi.ReadNetwork(t.Context(), path)
			if err != nil {
				t.Fatal(err)
			}
			all.add(t, net, kiln.Float32, net.InputDim())
		})
	}
	t.Run("ONNXRuntime", all.compare)
}

func TestExport(t *testing.T) {
	all, splice := exports{t.TempDir(), named{}}, nnet1(t, "<Nnet>\n<Splice> 6 2\n[ -2 0 1 ]\n</Nnet>\n")
	types := map[string]kiln.DType{"gpt": kiln.Int32, "pixels": kiln.Uint8}
	for name, c := range map[string]struct {
		model nn.Layer
		shape []int
	}{
		"mlp": {models.NewMLP(nn.Sigmoid, 5, 7, 3), []int{5}},
		"cnn": {models.NewCNN(1, 12, 12, 4), []int{1, 12, 12}},
		"pixels": {nn.Sequential{data.Normalize{Mean: []float64{0.1, 0.2}, Deviation: []float64{0.3, 0.1}},
			models.NewCNN(2, 8, 8, 3), nn.Softmax(1)}, []int{2, 8, 8}},
		"c3d":      {models.NewC3D(3, 3, 4, 4), []int{3, 4, 8, 8}},
		"resnet18": {models.NewResNet18(4, models.BaseWidth(4)), []int{3, 32, 32}},
		"resnet50": {models.NewResNet50(4, models.BaseWidth(4)), []int{3, 32, 32}},
		"tagger":   {models.NewTagger(3, 5, 2, 4), []int{6, 3}},
		"gpt":      {models.NewGPT(11, 8, 16, 2, 2), []int{8}},
		"gru":      {nn.NewGRU(3, 5, nn.Bidirectional(), nn.BatchFirst()), []int{4, 3}},
		"rotary":   {nn.Func(func(x kiln.Tensor) kiln.Tensor { return nn.Rotate(x, 10_000) }), []int{2, 3, 8}},
		"decoder": {nn.Sequential{
			nn.NewConvTranspose2d(2, 4, 3, nn.Stride(2), nn.Padding(1), nn.OutputPadding(1)), nn.NewGroupNorm(2, 4),
			nn.ELU(1),
			nn.AvgPool(3, nn.Stride(2), nn.Padding(1)), nn.Upsample(nn.ScaleFactor(2), nn.Interpolate()),
			nn.Softplus{Beta: 1, Threshold: 20},
		}, []int{2, 5, 4}},
		"nnet1": {nn.Sequential{splice, nnet1(t,
			"<AffineTransform> <InputDim> 6 <OutputDim> 4\n<Softmax> <InputDim> 4 <OutputDim> 4\n")}, []int{2}},
		"blstm": {nn.Sequential{splice, nnet1(t,
			"<BlstmProjected> <InputDim> 6 <OutputDim> 6 <CellDim> 5 <ParamRange> 0.5\n")}, []int{2}},
	} {
		if testing.Short() && name != "tagger" && name != "nnet1" {
			continue
		}
		t.Run(name, func(t *testing.T) { all.add(t, c.model, cmp.Or(types[name], kiln.Float32), c.shape...) })
	}
	t.Run("ONNXRuntime", all.compare)
}

func TestExportRefuses(t *testing.T) {
	eng, known, other := enginetest.Open(t, "cpu"), kiln.NewBuffer(kiln.Float32, kiln.Constant(0)), nn.NewLinear(2, 2)
	for cause, f := range map[string]nn.Func{
		"random numbers":          func(x kiln.Tensor) kiln.Tensor { return x.Add(x.Graph().Normal(2)) },
		"assigns":                 func(x kiln.Tensor) kiln.Tensor { x.Graph().Assign(known, x.Sum()); return x },
		"not among the variables": other.Forward,
		"whole multiple":          func(x kiln.Tensor) kiln.Tensor { return x.Mul(1 / float64(x.Dim(0))) },
		"of a dynamic axis":       func(x kiln.Tensor) kiln.Tensor { return x.Slice(0, 0, x.Dim(0)/2*2).Sum(0) },
		"ops depend on the size":  func(x kiln.Tensor) kiln.Tensor { return x.CumSum(0) },
	} {
		wantError(t, onnx.Export(io.Discard, eng, forward(f), kiln.Vars(known),
			[]onnx.Value{{Name: "x", DType: kiln.Float32, Shape: []int{-1, 2}}}), cause)
	}
}

func TestExportKeepsChecks(t *testing.T) {
	eng, folder := enginetest.Open(t, "cpu"), t.TempDir()
	indexed := map[string]func(table, i kiln.Tensor) kiln.Tensor{
		"Take":         func(table, i kiln.Tensor) kiln.Tensor { return table.Take(1, i) },
		"Gather":       func(table, i kiln.Tensor) kiln.Tensor { return table.Gather(1, i.Unsqueeze(1)) },
		"Put":          func(table, i kiln.Tensor) kiln.Tensor { return table.Put(1, i, 0) },
		"ScatterAdd":   func(table, i kiln.Tensor) kiln.Tensor { return table.ScatterAdd(1, i.Unsqueeze(1), 1) },
		"CrossEntropy": func(table, i kiln.Tensor) kiln.Tensor { return nn.CrossEntropy(table, i) },
		"unused":       func(table, i kiln.Tensor) kiln.Tensor { table.Take(1, i); return table },
		"Check": func(table, i kiln.Tensor) kiln.Tensor {
			i.Graph().Check(i.Equal(2).Or(i.Equal(0)), "it is neither 0 nor 2")
			return table
		},
		"Scan": func(table, i kiln.Tensor) kiln.Tensor {
			_, ys := kiln.Scan(nil, []kiln.Tensor{i}, func(_, x []kiln.Tensor) (next, y []kiln.Tensor) {
				return nil, []kiln.Tensor{table.Take(1, x[0])}
			})
			return ys[0]
		},
	}
	table, wanted, indexes := enginetest.Random(1, 2, 3), named{}, []int{2, 3, -1, -4, 1 << 32}
	inputs := []onnx.Value{
		{Name: "table", DType: kiln.Float32, Shape: []int{2, 3}}, {Name: "i", DType: kiln.Int64, Shape: []int{2}},
	}
	for name, f := range indexed {
		step := func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{f(in[0], in[1])} }
		var file bytes.Buffer
		must(t, onnx.Export(&file, eng, step, kiln.Vars(struct{}{}), inputs))
		must(t, os.WriteFile(filepath.Join(folder, name+".onnx"), file.Bytes(), 0o666))
		wanted[name] = enginetest.Run(t, eng, step, []*kiln.Array{table, i64(0, indexes[0])})[0]
		for n, index := range indexes {
			path := filepath.Join(folder, fmt.Sprint(name, ".", n, ".in"))
			must(t, writeArrays(path, named{"table": table, "i": i64(0, index)}))
		}
	}
	onRuntime(t, folder)
	for name, want := range wanted {
		t.Run(name, func(t *testing.T) {
			got, err := runtimeResult(filepath.Join(folder, name+".0"))
			must(t, err)
			same(t, got, want)
			for n := 1; n < len(indexes); n++ {
				_, err := runtimeResult(filepath.Join(folder, fmt.Sprint(name, ".", n)))
				wantError(t, err, "export_test.go", "out of range")
			}
		})
	}
}

func TestExportKeepsIntegersExact(t *testing.T) {
	stem, last := filepath.Join(t.TempDir(), "rem"), nn.Func(func(x kiln.Tensor) kiln.Tensor { return x.Rem(10) })
	var file bytes.Buffer
	x := []onnx.Value{{Name: "x", DType: kiln.Int64, Shape: []int{-1}}}
	must(t, onnx.Export(&file, enginetest.Open(t, "cpu"), forward(last), kiln.Vars(struct{}{}), x))
	must(t, os.WriteFile(stem+".onnx", file.Bytes(), 0o666))
	must(t, writeArrays(stem+".0.in", named{"x": i64(1<<53+1, -17)}))
	onRuntime(t, filepath.Dir(stem))
	got, err := runtimeResult(stem + ".0")
	must(t, err)
	same(t, got, i64(3, -7))
}

func TestExportDynamicAxes(t *testing.T) {
	all, eng := exports{t.TempDir(), named{}}, enginetest.Open(t, "cpu")
	for name, c := range map[string]struct {
		model    nn.Layer
		d        kiln.DType
		declared []int
		most     int
		shapes   [][]int
	}{
		"gpt":    {models.NewGPT(11, 8, 16, 2, 2), kiln.Int32, []int{-1, -2}, 8, [][]int{{1, 1}, {3, 8}, {2, 5}}},
		"tagger": {models.NewTagger(3, 5, 2, 4), kiln.Float32, []int{-1, -2, 3}, 0, [][]int{{1, 1, 3}, {5, 7, 3}}},
		"resnet": {
			models.NewResNet18(4, models.BaseWidth(4)), kiln.Float32, []int{-1, 3, -2, -3}, 0,
			[][]int{{1, 3, 32, 32}, {2, 3, 45, 71}},
		},
		"mean": {
			nn.Func(func(x kiln.Tensor) kiln.Tensor { return x.Reshape(-1, 2).Mean(0) }), kiln.Float32,
			[]int{-2, -1, 2}, 512, [][]int{{3, 5, 2}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var file bytes.Buffer
			x := []onnx.Value{{Name: "x", DType: c.d, Shape: c.declared}}
			must(t, onnx.Export(&file, eng, forward(c.model), kiln.Vars(c.model), x,
				onnx.DynamicAxis(-2, "time", c.most)))
			must(t, os.WriteFile(filepath.Join(all.folder, name+".onnx"), file.Bytes(), 0o666))
			imported, err := onnx.Read(&file)
			must(t, err)
			for i, shape := range c.shapes {
				in, stem := enginetest.Random(i, shape...), filepath.Join(all.folder, fmt.Sprint(name, ".", i))
				if !c.d.IsFloat() {
					in = enginetest.Indexes(i, 11, shape...)
				}
				all.wanted[stem] = enginetest.Run(t, eng, forward(c.model), []*kiln.Array{in})[0]
				same(t, enginetest.Run(t, eng, imported.Apply, []*kiln.Array{in})[0], all.wanted[stem])
				must(t, writeArrays(stem+".in", named{"x": in}))
			}
		})
	}
	t.Run("ONNXRuntime", all.compare)
}

func TestExportDeclaresAxes(t *testing.T) {
	export := func(w io.Writer, shape []int, opts ...onnx.ExportOption) error {
		x := []onnx.Value{{Name: "x", DType: kiln.Float32, Shape: shape}}
		return onnx.Export(w, enginetest.Open(t, "cpu"), forward(nn.Func(kiln.Tensor.T)), kiln.Vars(struct{}{}), x,
			opts...)
	}
	var file bytes.Buffer
	must(t, export(&file, []int{-1, 5, -2, -3}, onnx.DynamicAxis(-2, "time", 0)))
	m, err := wire.Read(&file)
	must(t, err)
	if got := m.Graph.Outputs[0].String(); got != "f32[batch 5 axis3 time]" {
		t.Errorf("the output is declared as %s", got)
	}
	wantError(t, export(io.Discard, []int{-1, -2, -3, -4, -5}), "the limit is 4")
	wantError(t, export(io.Discard, []int{-1, 2}, onnx.DynamicAxis(-2, "time", 0)), "names the length -2")
	wantError(t, export(io.Discard, []int{-1, -2}, onnx.DynamicAxis(-2, "batch", 0)), "two dynamic axes")
	wantError(t, export(io.Discard, []int{-1, -2}, onnx.DynamicAxis(-2, "time", 3)), "at least 7")
}
