//go:build linux

package dist_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/comm"
)

// TestMain makes the test binary a rank when it is started as: BINARY rank PLAY DEVICE FOLDER.
func TestMain(m *testing.M) {
	if len(os.Args) != 5 || os.Args[1] != "rank" {
		os.Exit(m.Run())
	}
	signal.Ignore(syscall.SIGTERM) // from mpirun, when another rank has failed
	rank := must(comm.Launched()).Rank
	file := filepath.Join(os.Args[4], strconv.Itoa(rank))
	check(os.WriteFile(file+".pid", fmt.Append(nil, os.Getpid()), 0o600))
	err := beRank(rank, os.Args[2], os.Args[3])
	check(os.WriteFile(file, fmt.Append(nil, err), 0o600))
	if err != nil {
		os.Exit(1)
	}
}

func suffer(sig syscall.Signal) func(context.Context, *dist.Group) error {
	return func(context.Context, *dist.Group) error {
		check(syscall.Kill(os.Getpid(), sig))
		return hang()
	}
}

func hang() error {
	time.Sleep(time.Minute)
	return errors.New("nobody ended this rank")
}

// recovers checks that no library has taken over the signal of a nil pointer.
func recovers(context.Context, *dist.Group, *kiln.Engine) (err error) {
	defer func() { _ = recover() }()
	var nothing *error
	return cmp.Or(*nothing, errors.New("no panic"))
}

var plays = map[string]scenario{
	"train":    sharedBatches(tolRounding),
	"bf16":     sharedBatches(tolBF16),
	"all":      sequence(sharedBatches(tolRounding), blocks(0.5), collectives, disagreements, large, recovers),
	"overlap":  overlap,
	"sharded":  bothShardings,
	"killed":   faulty(1, suffer(syscall.SIGKILL)),
	"killed 0": faulty(0, suffer(syscall.SIGKILL)),
	"stopped":  faulty(1, suffer(syscall.SIGSTOP)),
	"stuck":    faulty(1, func(context.Context, *dist.Group) error { return hang() }),
	"fails":    faulty(1, func(context.Context, *dist.Group) error { return errors.New("the disk is full") }),
	"leaves":   faulty(1, func(context.Context, *dist.Group) error { return nil }),
}

func beRank(rank int, play, device string) error {
	if play == "absent" && rank == 1 {
		return hang()
	}
	eng := must(kiln.Open(device, kiln.Seed(uint64(rank)), kiln.Threads(1), kiln.Logger(nil)))
	opts := []dist.Option{dist.BucketBytes(600)}
	if play == "bf16" {
		opts = append(opts, dist.BF16Grads())
	}
	ctx := context.Background()
	g, err := dist.Join(ctx, eng, opts...)
	if err != nil {
		return err
	}
	g.Abort(plays[play](ctx, g, eng))
	if rank == 0 { // either may be closed first
		return cmp.Or(g.Close(), eng.Close())
	}
	err = eng.Close()
	return cmp.Or(g.Close(), err)
}

// A job is ranks in processes of their own.
type job struct {
	t      *testing.T
	folder string
	size   int
	argv   []string
}

func newJob(t *testing.T, size int, play, device string) job {
	if testing.Short() {
		t.Skip("it starts processes")
	}
	folder := t.TempDir()
	return job{t, folder, size, []string{must(os.Executable()), "rank", play, device, folder}}
}

// succeeded checks a job that has ended, given the launcher's output and error.
func (j job) succeeded(output []byte, err error) {
	j.t.Helper()
	j.t.Logf("%s", output)
	if err != nil {
		j.t.Error(err)
	}
	j.ended(-1, "<nil>")
}

// failed checks that every rank but the culprit was told what went wrong.
func (j job) failed(output []byte, err error, culprit int, want string) {
	j.t.Helper()
	j.t.Logf("%s", output)
	if err == nil {
		j.t.Error("the launcher reports success")
	}
	j.ended(culprit, want)
}

func (j job) ended(culprit int, want string) {
	j.t.Helper()
	for rank := range j.size {
		file := filepath.Join(j.folder, strconv.Itoa(rank))
		if said, err := os.ReadFile(file); rank != culprit && !strings.HasPrefix(string(said), want) {
			j.t.Errorf("rank %d ended with %q (%v), want %q", rank, said, err, want)
		}
		if pid, err := os.ReadFile(file + ".pid"); err == nil && !gone(string(pid)) {
			j.t.Errorf("rank %d is left behind, as process %s", rank, pid)
		}
	}
}

// gone gives a process that has been killed time to end.
func gone(pid string) bool {
	for range 500 {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err != nil || strings.Contains(string(stat), ") Z ") {
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}
