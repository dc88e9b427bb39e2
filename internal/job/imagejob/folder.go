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
)

// The files of a run folder, and the version of its format.
const (
	descriptionFile = "run.json"
	weightsFile     = "model.safetensors"
	version         = 1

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

// Load reads a run folder, and puts its weights on an engine.
func Load(eng *kiln.Engine, dir string) (*Classifier, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; give the folder of a run that trained on images, which holds %s and %s",
			dir, weightsFile, descriptionFile)
	}
	var d description
	err := readFile(filepath.Join(dir, descriptionFile), d.read)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not the folder of a run that trained on images: %w", dir, err)
	} else if err != nil {
		return nil, err
	}
	n, _ := Lookup(d.Network)
	c := &Classifier{d, n, n.build(d)}
	weights := filepath.Join(dir, weightsFile)
	if err := readFile(weights, func(r io.Reader) error { return eng.Load(r, kiln.Vars(c.model)) }); err != nil {
		return nil, err
	}
	digests, err := job.ReadDigests(dir)
	if err == nil && digests.Saved != nil && digests.Of(weightsFile, job.FileDigest(weights)) == nil {
		return nil, fmt.Errorf("%s is not the model that the run saved, so the classes and scales in %s may be "+
			"another run's; if they are its own, remove %s",
			weights, descriptionFile, filepath.Join(dir, job.DigestsFile))
	}
	return c, err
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
	_, known := Lookup(d.Network)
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
	return d.shape().Check()
}

func (d *description) shape() imagefile.Shape {
	return imagefile.Shape{Channels: d.Channels, Height: d.Height, Width: d.Width}
}
