package claim

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

func sharedTemp() string { return cmp.Or(os.Getenv("ProgramData"), os.TempDir()) }

func openUntrusted(path string) (*os.File, error) { return os.Open(path) }

// lockedByte lies past the file's text, which a lock would keep others from reading.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: 1} }

func tryLock(file *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	return windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, lockedByte())
}

func isLocked(err error) bool { return errors.Is(err, windows.ERROR_LOCK_VIOLATION) }

func unlockFile(file *os.File) {
	_ = windows.UnlockFileEx(windows.Handle(file.Fd()), 0, 1, 0, lockedByte())
}
