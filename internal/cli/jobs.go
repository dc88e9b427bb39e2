package cli

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/kinds"
)

func init() {
	register[trainCommand]("train", "Train a model. Run again, the same command continues where it stopped.")
	register[evalCommand]("eval", "Score a trained model.")
	register[predictCommand]("predict", "Label inputs with a trained model.")
	register[exportCommand]("export", "Write a trained model as ONNX, or merge an adapter.")
}

type trainCommand struct {
	KindFlags
	Common job.TrainFlags `embed:""`
}

func (c *trainCommand) run(ctx context.Context, con *job.Console) error {
	return job.Train(ctx, con, &c.Common, c.kind, kinds.All())
}

type evalCommand struct {
	KindFlags
	Network string          `required:"" placeholder:"MODEL" help:"A run's folder, or a model's file or name."`
	Data    string          `required:"" placeholder:"DATA" help:"What to score it on."`
	JSON    bool            `help:"${eval_json}"`
	Engine  job.EngineFlags `embed:""`
}

func (c *evalCommand) run(ctx context.Context, con *job.Console) error {
	score, err := c.kind.Score(ctx, job.Request{Console: con, Network: c.Network, Engine: c.Engine}, c.Data)
	if err != nil {
		return err
	}
	if score.Transcripts != nil {
		return printErrorRates(con.Stdout, score, c.JSON)
	}
	line := fmt.Sprintf("%s, %s", job.Counted(score.Totals.Examples(), score.Unit), job.Summary(score.Totals))
	if c.JSON {
		line = fmt.Sprintf(`{%q:%d,"loss":%v`, score.Unit, score.Totals.Examples(), score.Totals.Loss())
		for name, mean := range score.Totals.All() {
			if name != "loss" {
				line += fmt.Sprintf(",%q:%v", name, mean)
			}
		}
		var classes string
		if score.Confusion != nil {
			classes, err = classesJSON(score.Confusion)
			if err != nil {
				return err
			}
		}
		line += fmt.Sprintf(`,"skipped":%d%s}`, score.Skipped, classes)
	}
	_, err = fmt.Fprintln(con.Stdout, line)
	if err != nil || c.JSON || score.Confusion == nil {
		return err
	}
	return printClasses(con.Stdout, score.Confusion, score.Unit)
}

type predictCommand struct {
	KindFlags
	Network string          `required:"" placeholder:"MODEL" help:"A run's folder, or a pretrained model."`
	Engine  job.EngineFlags `embed:""`
}

func (c *predictCommand) run(ctx context.Context, con *job.Console) error {
	return c.kind.(job.Predictor).Predict(ctx, job.Request{Console: con, Network: c.Network, Engine: c.Engine})
}

type exportCommand struct {
	KindFlags
	Model     string `arg:"" help:"A run's folder, or a model's file."`
	Out       string `required:"" placeholder:"FILE" help:"The ONNX file to write, or a text model's folder."`
	Overwrite bool   `help:"Let --out replace a file that holds anything but this same export."`
}

func (c *exportCommand) run(ctx context.Context, con *job.Console) error {
	eng, err := kiln.Open("cpu")
	if err != nil {
		return err
	}
	defer eng.Close()
	req := job.Request{Console: con, Network: c.Model}
	if kind, ok := c.kind.(job.FolderExporter); ok && !strings.EqualFold(filepath.Ext(c.Out), ".onnx") {
		files, err := kind.ExportFolder(ctx, req, eng, c.Out)
		if err != nil {
			return err
		}
		return job.WriteFolder(c.Out, files, c.Overwrite)
	}
	var model bytes.Buffer
	if err := c.kind.Export(ctx, req, eng, &model); err != nil {
		return err
	}
	file := job.Output{Flag: "--out", Path: c.Out, Overwrite: c.Overwrite, What: "this model",
		Matches: func(r *bufio.Reader) bool {
			found, _ := io.ReadAll(io.LimitReader(r, int64(model.Len())+1))
			return bytes.Equal(found, model.Bytes())
		}}
	return file.Write(atomicfile.Bytes(c.Out, model.Bytes()).Fill)
}
