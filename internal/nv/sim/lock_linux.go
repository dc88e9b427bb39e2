package sim

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// lock waits until no other process holds the file, and holds it until it is closed.
func lock(name string) (io.Closer, error) {
	f, err := os.Create(name)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
