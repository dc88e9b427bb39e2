package nvrtc

import (
	"syscall"
	"testing"
	"unsafe"
)

// With a handler that has lost SA_ONSTACK, the next such signal can end the program.
func TestSignalHandlersSurviveACompile(t *testing.T) {
	needCompiler(t)
	actions := func() (all [32][4]uint64) {
		for sig := 1; sig < len(all); sig++ {
			_, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig), 0,
				uintptr(unsafe.Pointer(&all[sig])), 8, 0, 0)
			if errno != 0 {
				t.Fatal(errno)
			}
		}
		return all
	}
	if _, err := Compile(source(2)); err != nil {
		t.Fatal(err)
	}
	// The damage may date from another test's compile, so look at the flags instead of comparing.
	const ignore, onStack = 1, 0x08000000
	for sig, action := range actions() {
		if handler, flags := action[0], action[1]; handler > ignore && flags&onStack == 0 {
			t.Errorf("the handler of %v has the flags %#x", syscall.Signal(sig), flags)
		}
	}
}
