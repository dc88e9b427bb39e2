package onnx_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/enginetest"
	"github.com/kiln/kiln/internal/onnx/arrays"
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

func TestExport(t *testing.T) {
	splice := nnet1(t, "<Nnet>\n<Splice> 6 2\n[ -2 0 1 ]\n</Nnet>\n")
	for name, c := range map[string]struct {
		model nn.Layer
		shape []int
	}{
		"mlp":      {models.NewMLP(nn.Sigmoid, 5, 7, 3), []int{5}},
		"cnn":      {models.NewCNN(1, 12, 12, 4), []int{1, 12, 12}},
		"c3d":      {models.NewC3D(3, 3, 4, 4), []int{3, 4, 8, 8}},
		"resnet18": {models.NewResNet18(4, models.BaseWidth(4)), []int{3, 32, 32}},
		"resnet50": {models.NewResNet50(4, models.BaseWidth(4)), []int{3, 32, 32}},
		"tagger":   {models.NewTagger(3, 5, 2, 4), []int{6, 3}},
		"gpt":      {models.NewGPT(11, 8, 16, 2, 2), []int{8}},
		"gru":      {nn.NewGRU(3, 5, nn.Bidirectional(), nn.BatchFirst()), []int{4, 3}},
		"decoder": {nn.Sequential{
			nn.NewConvTranspose2d(2, 4, 3, nn.Stride(2), nn.Padding(1), nn.OutputPadding(1)), nn.NewGroupNorm(2, 4), nn.ELU(1),
			nn.AvgPool(3, nn.Stride(2), nn.Padding(1)), nn.Upsample(nn.ScaleFactor(2), nn.Interpolate()), nn.Softplus{Beta: 1, Threshold: 20},
		}, []int{2, 5, 4}},
		"nnet1": {nn.Sequential{splice, nnet1(t, "<AffineTransform> <InputDim> 6 <OutputDim> 4\n<Softmax> <InputDim> 4 <OutputDim> 4\n")}, []int{2}},
		"blstm": {nn.Sequential{splice, nnet1(t, "<BlstmProjected> <InputDim> 6 <OutputDim> 6 <CellDim> 5 <ParamRange> 0.5\n")}, []int{2}},
	} {
		if testing.Short() && name != "tagger" && name != "nnet1" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			eng, x := enginetest.Open(t, "cpu"), onnx.Value{Name: "x", DType: kiln.Float32, Shape: append([]int{-1}, c.shape...)}
			if name == "gpt" {
				x.DType = kiln.Int32
			}
			var file bytes.Buffer
			if err := onnx.Export(&file, eng, forward(c.model), kiln.Vars(c.model), []onnx.Value{x}); err != nil {
				t.Fatal(err)
			}
			imported, err := onnx.Read(bytes.NewReader(file.Bytes()))
			if err != nil {
				t.Fatal(err)
			}
			for _, size := range []int{1, 5} {
				in := enginetest.Random(size, append([]int{size}, c.shape...)...)
				if name == "gpt" {
					in = enginetest.Indexes(size, 11, in.Shape()...)
				}
				want := enginetest.Run(t, eng, forward(c.model), []*kiln.Array{in})[0]
				enginetest.Near(t, "output", enginetest.Run(t, eng, imported.Apply, []*kiln.Array{in})[0], want, enginetest.TolF32)
				if folder := os.Getenv("KILN_ONNX_EXPORTS"); folder != "" {
					if err := errors.Join(os.WriteFile(filepath.Join(folder, name+".onnx"), file.Bytes(), 0o666),
						arrays.WriteFile(filepath.Join(folder, fmt.Sprintf("%s.%d.safetensors", name, size)), named{"x": in, "output": want})); err != nil {
						t.Fatal(err)
					}
				}
			}
		})
	}
}

func TestExportRefuses(t *testing.T) {
	eng, known, other := enginetest.Open(t, "cpu"), kiln.NewBuffer(kiln.Float32, kiln.Constant(0)), nn.NewLinear(2, 2)
	for cause, f := range map[string]nn.Func{
		"random numbers":          func(x kiln.Tensor) kiln.Tensor { return x.Add(x.Graph().Normal(2)) },
		"assigns":                 func(x kiln.Tensor) kiln.Tensor { x.Graph().Assign(known, x.Sum()); return x },
		"not among the variables": other.Forward,
		"whole multiple":          func(x kiln.Tensor) kiln.Tensor { return x.Mean(0) },
		"ops depend on the size":  func(x kiln.Tensor) kiln.Tensor { return x.CumSum(0) },
	} {
		wantError(t, onnx.Export(io.Discard, eng, forward(f), kiln.Vars(known), []onnx.Value{{Name: "x", DType: kiln.Float32, Shape: []int{-1, 2}}}), cause)
	}
}
