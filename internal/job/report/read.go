package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// maxFileSize leaves room for about 400,000 epochs.
const maxFileSize = 64 << 20

// Read returns the run in a folder, under the folder's name as given. With no description of the run that wrote
// MetricsFile, it has only epochs.
func Read(dir string) (Run, error) {
	epochs, err := ReadMetrics(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return Run{}, fmt.Errorf("%s has no %s: it is not the --out of a run that has finished an epoch",
			dir, MetricsFile)
	} else if err != nil {
		return Run{}, err
	}
	d, err := readDescription(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Run{}, err
	}
	if !d.describes(epochs) {
		d.Run = Run{}
	}
	d.Name, d.Epochs = filepath.Clean(dir), epochs
	if base := filepath.Base(d.Name); base == "." || base == ".." {
		d.Name = folderName(dir)
	}
	return d.Run, nil
}

// Described returns the run that a folder's description gives, with no epochs. It is empty if there is none.
func Described(dir string) Run {
	d, _ := readDescription(dir)
	return d.Run
}

// Option returns the value of a flag, or "".
func (r Run) Option(name string) string {
	for _, option := range r.Options {
		if option.Name == name {
			return option.Value
		}
	}
	return ""
}

// ReadMetrics returns the epochs of a folder's MetricsFile.
func ReadMetrics(dir string) ([]Epoch, error) {
	path := filepath.Join(dir, MetricsFile)
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	var epochs []Epoch
	number, last := 0, 0
	for line := range bytes.Lines(text) {
		number++
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		var e Epoch
		switch err := json.Unmarshal(line, &e); {
		case e.Version > MetricsVersion:
			return nil, tooNew(fmt.Sprintf("%s:%d", path, number), e.Version, MetricsVersion)
		case err != nil:
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		case e.Epoch <= last:
			return nil, fmt.Errorf(`%s:%d: "epoch" must be there, and above %d`, path, number, last)
		}
		epochs, last = append(epochs, e), e.Epoch
	}
	if len(epochs) == 0 {
		return nil, fmt.Errorf("%s holds no epoch", path)
	}
	return epochs, nil
}

// ErrNewer is wrapped by the error for a file of a later version.
var ErrNewer = errors.New("use a newer kiln")

func tooNew(place string, found, known int) error {
	return fmt.Errorf("%s has version %d, and this kiln reads up to %d: %w", place, found, known, ErrNewer)
}

func readDescription(dir string) (description, error) {
	path := filepath.Join(dir, DescriptionFile)
	text, err := readFile(path)
	if err != nil {
		return description{}, err
	}
	var d description
	switch err := json.Unmarshal(text, &d); { // a field of another type does not stop it before the version
	case d.Version > version:
		return description{}, tooNew(path, d.Version, version)
	case err != nil:
		return description{}, fmt.Errorf("%s: %w", path, err)
	case d.Version < 1:
		return description{}, fmt.Errorf("%s has no version, so it does not describe a run", path)
	}
	if err := d.Confusion.check(); err != nil {
		return description{}, fmt.Errorf("%s: %w", path, err)
	}
	return d, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", path, maxFileSize>>20)
	}
	return text, err
}
