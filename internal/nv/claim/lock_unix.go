//go:build unix

package claim

import (
	"errors"
	"os"
	"syscall"
)

// sharedTemp ignores TMPDIR, which job schedulers set for each job.
func sharedTemp() string { return "/tmp" }

// openUntrusted opens a file that anyone may have made: it follows no link and waits for no pipe.
func openUntrusted(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}

func tryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

func isLocked(err error) bool { return errors.Is(err, syscall.EWOULDBLOCK) }

func unlockFile(file *os.File) { _ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }
