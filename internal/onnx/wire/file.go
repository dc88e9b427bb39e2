package wire

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

var errTooLarge = fmt.Errorf("it has more than %d bytes: larger weights belong in external files", MaxFile)

// ReadFile reads a model whose external tensors are in its folder, or one below it. Its errors name the file.
func ReadFile(path string) (*Model, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() > MaxFile {
		return nil, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	folder, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	defer folder.Close()
	m, err := Read(file, folder.FS())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

// Read is [Parse] for a stream.
func Read(r io.Reader, folder fs.FS) (*Model, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxFile {
		return nil, errTooLarge
	}
	return Parse(data, folder)
}
