package dynlib

import (
	"sync"
	"syscall"
	"unsafe"
)

// action is the kernel's struct sigaction, which is only ever copied.
type action [4]uint64

var guarded = [...]syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ}

var signals struct {
	sync.Mutex
	calls int // in progress; only the first of them sees handlers that no library has touched
	saved [len(guarded)]action
}

// KeepSignals runs call, then puts Go's signal handlers back. Some versions of NVRTC, and cuDNN through
// it, reinstall them without SA_ONSTACK, and the next such signal would end the program.
func KeepSignals(call func()) {
	signals.Lock()
	signals.calls++
	if signals.calls == 1 {
		for i, sig := range guarded {
			sigaction(sig, nil, &signals.saved[i])
		}
	}
	signals.Unlock()
	defer func() {
		signals.Lock()
		defer signals.Unlock()
		signals.calls--
		for i, sig := range guarded {
			sigaction(sig, &signals.saved[i], nil)
		}
	}()
	call()
}

// sigaction cannot fail for the guarded signals.
func sigaction(sig syscall.Signal, set, get *action) {
	const maskBytes = 8
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), maskBytes, 0, 0)
}
