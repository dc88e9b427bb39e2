package kaldi

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/kaldi/table"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func matricesOf(t *testing.T, path string) (all []kio.Matrix) {
	t.Helper()
	r := must(table.Open(t.Context(), "ark:"+path, kio.Matrices, kio.Env{}))(t)
	defer r.Close()
	for {
		var m kio.Matrix
		if _, err := r.Next(&m); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		all = append(all, m)
	}
}

func compileLayer(eng *kiln.Engine, f func(kiln.Tensor) kiln.Tensor) *kiln.Program {
	return eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{f(in[0])} })
}

func applyTo(
	t *testing.T, eng *kiln.Engine, f func(kiln.Tensor) kiln.Tensor, inputs []kio.Matrix,
) (outputs []kio.Matrix) {
	t.Helper()
	program := compileLayer(eng, f)
	for _, m := range inputs {
		out := must(program.Run(t.Context(), kiln.NewArray(m.Data, m.Rows, m.Cols)))(t)[0]
		outputs = append(outputs, kio.Matrix{
			Rows: out.Shape()[0], Cols: out.Shape()[1], Data: must(kiln.Data[float32](out))(t),
		})
	}
	return outputs
}

func TestForwardMatchesKaldi(t *testing.T) {
	root := testenv.Shared(t, "data", "kaldi")
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		inputs := matricesOf(t, filepath.Join(root, "nnets", "input.ark"))
		for _, name := range []string{
			"affine", "add-shift", "rescale", "sigmoid", "softmax", "splice", "dnn", "blstm-projected", "multi-basis",
			"sentence-averaging",
		} {
			net := must(ReadNetwork(t.Context(), filepath.Join(root, "nnets", name, "model.nnet")))(t)
			wantNear(t, name, applyTo(t, eng, net.Forward, inputs),
				matricesOf(t, filepath.Join(root, "nnets", name, "expected.txt")))
		}
		dir := filepath.Join(root, "steps", "forward-no-softmax")
		net := must(ReadNetwork(t.Context(), filepath.Join(dir, "start.nnet")))(t)
		got := applyTo(t, eng, net.Logits, matricesOf(t, filepath.Join(dir, "feats.ark")))
		wantNear(t, "logits", got, matricesOf(t, filepath.Join(dir, "expected.txt")))
	})
}

func TestVariablesHaveKaldisNames(t *testing.T) {
	net := networkOf(t, "<AddShift> <InputDim> 2 <OutputDim> 2 <LearnRateCoef> 0\n"+smallProto)
	isParam := map[string]bool{}
	for name, v := range maps.Collect(kiln.Vars(net).All()) {
		isParam[name] = v.IsParam()
	}
	wantNear(t, "variables", isParam, map[string]bool{
		"0.shift_data": false, "1.linearity": true, "1.bias": true, "3.linearity": true, "3.bias": true,
	})
}

func TestWriteTakesAClonesOwnValues(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		net := networkOf(t, smallProto)
		twin := must(kiln.Clone(net))(t)
		if err := eng.Set(twin.Weights[2]["bias"], kiln.NewArray([]float32{3, 4})); err != nil {
			t.Fatal(err)
		}
		var file bytes.Buffer
		if err := twin.Write(&file, eng); err != nil {
			t.Fatal(err)
		}
		want := must(net.layers().Snapshot(enginetest.Open(t, "cpu")))(t)
		wantNear(t, "the original", weightsOf(t, net, eng), want)
		want.Components[2].Param("bias").Data = []float32{3, 4}
		got, _, err := nnet.LoadFrom(t.Context(), &file, 0, kio.Env{})
		wantNear(t, "the clone", must(got, err)(t), want)
	})
}

func TestNetworkErrors(t *testing.T) {
	_, err := ReadNetwork(t.Context(), "unread", Momentum(0.5))
	wantError(t, err, "ReadNetwork has no option Momentum")
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		x := kiln.NewArray(make([]float32, 3), 1, 3)
		_, err := compileLayer(eng, networkOf(t, smallProto).Forward).Run(t.Context(), x)
		wantError(t, err, "takes [frames 2], not [1 3]")
		_, err = compileLayer(eng, new(Network).Forward).Run(t.Context(), x)
		wantError(t, err, "not made by ReadNetwork")
	})
}
