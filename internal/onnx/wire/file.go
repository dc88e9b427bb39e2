package wire

import (
	"fmt"
	"io"
	"os"
)

var errTooLarge = fmt.Errorf("it has more than %d bytes: larger weights belong in external files", MaxFile)

// ReadFile reads a model whose external tensors are in its folder, or one below it. Its errors name the file.
func ReadFile(path string) (*Model, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size := int64(MaxFile)
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	if size > MaxFile {
		return nil, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	m, err := parse(file, int(size), path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Read reads a model that has no external tensors.
func Read(r io.Reader) (*Model, error) { return parse(r, MaxFile, "") }
