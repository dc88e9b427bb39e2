// Package spawn starts copies of a command on this host as the ranks of one job.
package spawn

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/kiln/kiln/internal/comm"
)

// grace is how long ranks get to notice that one has failed, and to say so, before they are killed.
var grace = 10 * time.Second

// Run starts n ranks, with no standard input, and waits for all. It passes on SIGINT, SIGTERM and SIGHUP. The end of
// ctx counts as a SIGINT, and as the same event as the first signal. On Linux no rank outlives the caller.
func Run(ctx context.Context, n int, argv []string, stdout, stderr io.Writer) error {
	if n < 1 || len(argv) == 0 {
		return fmt.Errorf("cannot start %d ranks of the command %q", n, argv)
	}
	env, err := environment(n)
	if err != nil {
		return err
	}
	runtime.LockOSThread() // the ranks are killed when the thread that started them ends
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)

	j, writing := &job{running: map[int]*exec.Cmd{}, ended: make(chan int, n)}, new(sync.Mutex)
	for rank := range n {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env = slices.Concat(env, []string{fmt.Sprint(comm.RankVar, "=", rank)})
		cmd.Stdout, cmd.Stderr = shared(stdout, writing), shared(stderr, writing)
		cmd.SysProcAttr, cmd.WaitDelay = attributes(), time.Second
		if err := cmd.Start(); err != nil {
			j.failure = fmt.Errorf("starting rank %d: %w", rank, err)
			j.signal(os.Kill)
			break
		}
		j.running[rank] = cmd
		go func() {
			_ = cmd.Wait() // its state tells more
			j.ended <- rank
		}()
	}
	return j.wait(ctx, signals)
}

func environment(n int) ([]string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("finding a port for the ranks: %w", err)
	}
	return append(os.Environ(), fmt.Sprint(comm.SizeVar, "=", n), comm.AddressVar+"="+listener.Addr().String(),
		comm.TokenVar+"="+rand.Text()), listener.Close()
}

type job struct {
	running map[int]*exec.Cmd
	ended   chan int
	failure error
}

func (j *job) wait(ctx context.Context, signals <-chan os.Signal) error {
	var deadline, interrupt <-chan time.Time
	cancelled, received, sent := ctx.Done(), 0, 0
	for len(j.running) > 0 {
		select {
		case sig := <-signals:
			received++
			if received > sent {
				sent++
				j.signal(sig)
			}
		case <-cancelled: // if a signal is the cause, it is on its way here too
			cancelled, interrupt = nil, time.After(50*time.Millisecond)
		case <-interrupt:
			if sent == 0 {
				sent++
				j.signal(os.Interrupt)
			}
		case <-deadline:
			j.signal(os.Kill)
		case rank := <-j.ended:
			cmd := j.running[rank]
			delete(j.running, rank)
			sweep(cmd.Process)
			j.failure = cmp.Or(j.failure, outcome(rank, cmd.ProcessState))
			if j.failure != nil && deadline == nil {
				deadline = time.After(grace)
			}
		}
	}
	return j.failure
}

func (j *job) signal(sig os.Signal) {
	for _, cmd := range j.running {
		if err := cmd.Process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
			_ = cmd.Process.Kill() // which is all that some systems can do
		}
	}
}

func outcome(rank int, state *os.ProcessState) error {
	if state == nil {
		return fmt.Errorf("rank %d could not be waited for", rank)
	}
	if state.Success() {
		return nil
	}
	return fmt.Errorf("rank %d ended with %v", rank, state)
}

// shared makes a writer safe for all ranks. A file is handed to them as it is, so that a terminal stays one.
func shared(w io.Writer, mu *sync.Mutex) io.Writer {
	if _, isFile := w.(*os.File); isFile || w == nil {
		return w
	}
	return lockedWriter{w, mu}
}

type lockedWriter struct {
	w  io.Writer
	mu *sync.Mutex
}

func (l lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}
