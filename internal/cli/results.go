package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// restore puts back what a finished run's folder has lost, given the model's files as its checkpoint has them.
func (f *runFolder) restore(ctx context.Context, con *console, results madeFiles) error {
	sound := true
	for _, name := range slices.Sorted(maps.Keys(results)) {
		path, want := filepath.Join(f.dir, name), results[name]
		found, err := os.ReadFile(path)
		switch {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case want == nil || f.holds(ctx, name, want):
			continue
		case !bytes.HasPrefix(want, found) && checkResult(ctx, name, bytes.NewReader(found)) == nil:
			con.log.Warn(path + " is not what the run wrote, and is left as it is; remove it to have it restored")
			continue
		}
		if err := atomicfile.Replace(atomicfile.Bytes(path, want)); err != nil {
			err = fmt.Errorf("%s is missing or damaged, and cannot be restored: %w", path, err)
			if path == f.model || name == imagejob.DescriptionFile || slices.Contains(report.Described(f.dir).Files, name) {
				return err
			}
			con.log.Warn(err.Error()) // the run never saved it
			continue
		}
		con.printf("restored %s, which was missing or damaged", path)
		sound = false
	}
	names, err := f.history.restore()
	for _, name := range names {
		if path := filepath.Join(f.dir, name); err != nil { // the model is of use without them
			con.log.Warn(fmt.Sprintf("%s is missing or damaged, and cannot be restored: %v", path, err))
		} else {
			con.printf("restored %s, which was missing or damaged", path)
		}
	}
	ending := ""
	if sound && names == nil {
		ending = ", so there is nothing to do"
	}
	con.printf("the run in %s is finished, after %d epochs%s", f.dir, len(f.history.run.Epochs), ending)
	return nil
}

// checkResult reports why one of a model's files cannot be read. One that can may be the user's own.
func checkResult(ctx context.Context, name string, r io.Reader) (err error) {
	switch name {
	case modelFile, transformFile, prototypeFile:
		_, _, err = nnet.LoadFrom(context.WithoutCancel(ctx), r, 1, kio.Env{})
	case countsFile:
		counts := kio.NewReader(r)
		if err = counts.Begin(); err == nil {
			err = kio.ReadVector(counts, new([]float64))
		}
	case imagejob.DescriptionFile:
		err = imagejob.CheckDescription(r)
	default:
		_, _, err = safetensors.Read(r)
	}
	return err
}

// restore writes the files that are missing or damaged, and names them, also with an error.
func (h *history) restore() (names []string, _ error) {
	if epochs, err := report.ReadMetrics(h.dir); len(epochs) < len(h.run.Epochs) && !errors.Is(err, report.ErrNewer) {
		names = append(names, report.MetricsFile)
		if err := report.SaveMetrics(h.dir, h.run.Epochs); err != nil {
			return names, err
		}
	}
	run, err := report.Read(h.dir) // which has the hardware that trained
	if errors.Is(err, report.ErrNewer) {
		return names, nil
	} else if run.Unit == "" {
		run, names = h.run, append(names, report.DescriptionFile)
	}
	if page, _ := os.ReadFile(filepath.Join(h.dir, report.PageFile)); !bytes.Contains(page, []byte("</html>")) {
		names = append(names, report.PageFile)
	}
	if names == nil {
		return nil, nil
	}
	return names, report.Save(h.dir, run)
}
