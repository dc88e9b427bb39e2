package imagejob

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/nn"
)

// The files of a run folder, and the version of its format.
const (
	descriptionFile = "run.json"
	weightsFile     = "model.safetensors"
	version         = 2
	// plainVersion is written for the built-in networks, which need no more, so that their files stay the same.
	plainVersion = 1

	maxDescription = 64 << 20
)

// reread is a [job.Task.Reread].
func reread(name string, contents []byte) (_ []byte, err error) {
	if name == descriptionFile {
		return contents, new(description).read(bytes.NewReader(contents))
	}
	_, _, err = safetensors.Read(bytes.NewReader(contents))
	return contents, err
}

// openRun reads a run folder.
func openRun(dir string) (*trained, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; give the folder of a run that trained on images, which holds %s and %s",
			dir, weightsFile, descriptionFile)
	}
	weights := filepath.Join(dir, weightsFile)
	t := &trained{readWeights: func(read func(io.Reader) error) error { return readFile(weights, read) }}
	err := readFile(filepath.Join(dir, descriptionFile), t.read)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not the folder of a run that trained on images: %w", dir, err)
	} else if err != nil {
		return nil, err
	}
	n, _ := t.network()
	whole := kiln.Vars(n.build(t.description)).Len()
	t.load = func(eng *kiln.Engine, vars *kiln.VarSet) error {
		var opts []kiln.LoadOption
		if vars.Len() < whole {
			opts = append(opts, kiln.AllowExtra())
		}
		if err := t.readWeights(func(r io.Reader) error { return eng.Load(r, vars, opts...) }); err != nil {
			return err
		}
		return checkSaved(dir)
	}
	return t, nil
}

// checkSaved refuses weights that are not those that the folder's run saved.
func checkSaved(dir string) error {
	weights := filepath.Join(dir, weightsFile)
	digests, err := job.ReadDigests(dir)
	if err == nil && digests.Saved != nil && digests.Of(weightsFile, job.FileDigest(weights)) == nil {
		return fmt.Errorf("%s is not the model that the run saved, so the classes and scales in %s may be "+
			"another run's; if they are its own, remove %s",
			weights, descriptionFile, filepath.Join(dir, job.DigestsFile))
	}
	return err
}

func readFile(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := read(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (d *description) read(r io.Reader) error {
	err := json.NewDecoder(io.LimitReader(r, maxDescription)).Decode(d)
	_, known := d.network()
	switch {
	case d.Version > version:
		return fmt.Errorf("it is of version %d, and this kiln reads only up to %d", d.Version, version)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("it is cut off, or over the limit of %d MiB", maxDescription>>20)
	case err != nil:
		return err
	case d.Version < 1:
		return errors.New("it has no version")
	case !known:
		return fmt.Errorf("the network %q is not known", d.Network)
	case len(d.Classes) < 2:
		return errors.New("it has fewer than two classes")
	case len(d.Mean) != d.Channels || len(d.Deviation) != d.Channels:
		return fmt.Errorf("it needs a mean and a deviation for each of %d channels", d.Channels)
	}
	if err := d.shape().Check(); err != nil || d.Architecture == nil {
		return err
	}
	return d.Architecture.Check(d.shape())
}

// network returns the one that is described. Unless it is built in, it has no recipe.
func (d *description) network() (_ Network, known bool) {
	if d.Architecture == nil {
		return Lookup(d.Network)
	}
	build := func(d description) nn.Layer { return d.Architecture.New(d.shape(), len(d.Classes)) }
	return Network{Name: d.Network, OnGPU: kiln.BF16, build: build}, true
}

func (d *description) shape() imagefile.Shape {
	return imagefile.Shape{Channels: d.Channels, Height: d.Height, Width: d.Width, Resize: d.Resize}
}
