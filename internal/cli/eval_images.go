package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/kaldi/table"
	"github.com/kiln/kiln/train"
)

const imageScoringHelp = `

Given the folder of a run that trained on images, it scores that on the test files of --data or, if there are none, on all its images.

  kiln eval --network run --data /usr/share/datasets/fashion-mnist`

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// onImages looks at the data too, so that a mistyped run folder is not taken for an nnet1 model.
func (c *evalCommand) onImages() bool {
	if folder := c.Model.Network; isFolder(folder) {
		return !table.IsSpecifier(c.Data) && !onlySpeechRun(folder)
	}
	neither := c.Data != "" && !table.IsSpecifier(c.Data) && !exists(c.Model.Network)
	return c.Targets == "" && (isFolder(c.Data) || neither)
}

// Validate holds the flags to the kind of network.
func (c *evalCommand) Validate(parsed *kong.Context) error {
	require(parsed, "network")
	if folder := c.Model.Network; isFolder(folder) && !c.onImages() && !exists(filepath.Join(folder, modelFile)) {
		return notAModel(folder)
	}
	if c.onImages() {
		return onlyImageFlags(parsed, "network", "data", "json", "device", "precision", "tuning", "workspace-limit")
	}
	if onlySpeechRun(c.Model.Network) && isFolder(c.Data) {
		return fmt.Errorf("%s holds an nnet1 model, so --data is a table, such as scp:cv/feats.scp, and not a folder", c.Model.Network)
	}
	require(parsed, "targets")
	return errors.Join(c.Nnet1.validate(), noImageFlags(parsed, "a run folder"), checkTables(parsed))
}

func (c *evalCommand) scoreImages(ctx context.Context, con *console) error {
	eng, precision, err := c.Engine.open(con)
	if err != nil {
		return err
	}
	defer eng.Close()
	classifier, err := imagejob.Load(eng, c.Model.Network)
	if err != nil {
		return err
	}
	images, skipped, err := c.Images.openImages(ctx, con, "test", c.Data, append(classifier.Fitting(), data.TestSet())...)
	if errors.Is(err, data.ErrNoTestSet) {
		con.printf("%v, so all its images are scored", err)
		images, skipped, err = c.Images.openImages(ctx, con, "data", c.Data, classifier.Fitting()...)
	}
	if err != nil {
		return err
	}

	display := &progress{con: con, unit: "images", scoring: int64(images.Len())}
	defer display.clear()
	totals, err := classifier.Evaluate(ctx, eng, images, train.Compile(c.Engine.compile(precision)...), train.OnProgress(display.show))
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(con.stdout).Encode(struct {
			Images   int64   `json:"images"`
			Loss     float64 `json:"loss"`
			Accuracy float64 `json:"accuracy"`
			Skipped  int     `json:"skipped"`
		}{totals.Examples(), totals.Loss(), totals.Mean("accuracy"), skipped})
	}
	_, err = fmt.Fprintf(con.stdout, "%d images, %s\n", totals.Examples(), score(totals))
	return err
}
