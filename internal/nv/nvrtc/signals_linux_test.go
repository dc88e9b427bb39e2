package nvrtc

import (
	"os"
	"os/signal"
	"syscall"
	"testing"
)

// With a handler that has lost SA_ONSTACK, the runtime ends the test binary.
func TestSignalsWorkAfterACompile(t *testing.T) {
	needCompiler(t)
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGTERM, syscall.SIGINT)
	defer signal.Stop(caught)
	if _, err := Compile(source(2)); err != nil {
		t.Fatal(err)
	}
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		for range 10 {
			if err := syscall.Kill(os.Getpid(), sig); err != nil {
				t.Fatal(err)
			}
			if got := <-caught; got != sig {
				t.Fatalf("caught %v, want %v", got, sig)
			}
		}
	}
}
