package textjob

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/onnx"
)

func readCheckpoint(ctx context.Context, req job.Request) (*textmodel.Checkpoint, error) {
	folder, err := textmodel.Find(ctx, req.Network, req.Log)
	if err != nil {
		return nil, err
	}
	return folder.Read(ctx)
}

// loadMerged puts a model on an engine, with any adapter added to its weights. They are Float32, or else quantized
// after that sum.
func loadMerged(ctx context.Context, ck *textmodel.Checkpoint, eng *kiln.Engine, bits int) (*textmodel.Model, error) {
	if ck.Adapted() && ck.Bits() > 0 && bits > 0 {
		return nil, errors.New("the adapter's base is quantized, and rounding their sum would undo most of the " +
			"tuning: use the adapter as it is, or leave out --quantize")
	} else if !ck.Adapted() || bits == 0 { // with bits, an adapter joins the floats, whatever it was tuned over
		if err := ck.Quantize(bits); err != nil {
			return nil, err
		}
	}
	ck.Rename()
	model := textmodel.New(ck, func(string) kiln.DType { return kiln.Float32 })
	if err := ck.LoadModel(ctx, eng, model, kiln.Vars(model)); err != nil || !ck.Adapted() {
		return model, err
	}
	if err := cmp.Or(model.Merge(ctx, eng), ck.Widen()); err != nil || bits == 0 {
		return model, err
	}
	return model, cmp.Or(model.QuantizeLoaded(eng, bits), ck.Quantize(bits))
}

// ExportFolder implements [job.FolderExporter].
func (k *Kind) ExportFolder(
	ctx context.Context, req job.Request, eng *kiln.Engine, dir string,
) (files []atomicfile.File, _ error) {
	ck, err := readCheckpoint(ctx, req)
	switch {
	case err != nil:
		return nil, err
	case ck.Adapted() && ck.HasWeightsIn(dir):
		return nil, job.Usagef("--out is the adapter's base, which must stay as it is; choose another")
	case textmodel.IsGGUF(dir):
		return nil, job.Usagef("kiln does not write GGUF: --out is a folder, or a file that ends in .onnx")
	}
	model, err := loadMerged(ctx, ck, eng, k.export.bits())
	if err != nil {
		return nil, err
	}
	companions, err := ck.Companions(ctx, ck.Bits() > 0)
	for _, name := range slices.Sorted(maps.Keys(companions)) {
		file := atomicfile.File{Path: name}
		if companions[name] != nil {
			file = atomicfile.Bytes(name, companions[name])
		}
		files = append(files, file)
	}
	save := func(w io.Writer) error { return eng.Save(w, model.Weights()) }
	return append(files, atomicfile.File{Path: textmodel.WeightsFile, Fill: save}), err
}

// Export implements [job.Kind].
func (k *Kind) Export(ctx context.Context, req job.Request, eng *kiln.Engine, w io.Writer) error {
	ck, err := readCheckpoint(ctx, req)
	if err != nil {
		return err
	} else if k.export.bits() > 0 || ck.Bits() > 0 && !ck.Adapted() {
		return errors.New("quantized weights are saved only in a folder: for ONNX, export the floats, and quantize " +
			"that file with onnxruntime.quantization")
	}
	model, err := loadMerged(ctx, ck, eng, 0)
	if err != nil {
		return err
	}
	names, output := []string{"input_ids", "attention_mask"}, "logits"
	if ck.Config.Type == "bert" {
		names = append(names, "token_type_ids")
	}
	if !ck.Generates() && ck.Config.Labels == nil {
		output = "sentence_embedding"
	}
	var inputs []onnx.Value
	for _, name := range names {
		inputs = append(inputs, onnx.Value{Name: name, DType: kiln.Int64, Shape: []int{-1, -2}})
	}
	pass := func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		positions := g.Arange(kiln.Int32, in[0].Dim(1)).Broadcast(in[0].Shape()...)
		rows := textmodel.Rows{IDs: in[0], Positions: positions, Texts: in[1]}
		if len(in) > 2 {
			rows.Types = in[2]
		}
		switch {
		case ck.Generates():
			return []kiln.Tensor{model.Logits(model.Hidden(rows))}
		case ck.Config.Labels != nil:
			return []kiln.Tensor{model.Classify(rows, 1).Squeeze(1)}
		}
		return []kiln.Tensor{model.Embed(rows, 1).Squeeze(1)}
	}
	return onnx.Export(w, eng, pass, kiln.Vars(model), inputs, onnx.OutputNames(output),
		onnx.DynamicAxis(-2, "sequence", ck.Config.Context()))
}
