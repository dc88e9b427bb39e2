package textjob

import (
	"context"
	"io"
	"maps"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/onnx"
)

// loadMerged puts a model on an engine in Float32, with any adapter added to its weights.
func loadMerged(
	ctx context.Context, req job.Request, eng *kiln.Engine,
) (*textmodel.Checkpoint, *textmodel.Model, error) {
	folder, err := textmodel.Find(ctx, req.Network, req.Log)
	if err != nil {
		return nil, nil, err
	}
	ck, err := folder.Read(ctx)
	if err != nil {
		return nil, nil, err
	}
	ck.Rename()
	model := textmodel.New(ck, func(string) kiln.DType { return kiln.Float32 })
	if err := ck.Load(ctx, eng, kiln.Vars(model)); err != nil {
		return nil, nil, err
	}
	return ck, model, model.Merge(ctx, eng)
}

// ExportFolder implements [job.FolderExporter].
func (*Kind) ExportFolder(ctx context.Context, req job.Request, eng *kiln.Engine) (files []atomicfile.File, _ error) {
	ck, model, err := loadMerged(ctx, req, eng)
	if err != nil {
		return nil, err
	}
	companions, err := ck.Companions(ctx)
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
func (*Kind) Export(ctx context.Context, req job.Request, eng *kiln.Engine, w io.Writer) error {
	ck, model, err := loadMerged(ctx, req, eng)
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
