//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// mpirun starts a rank for each command. Each writes its process id to a file.
func mpirun(t *testing.T, dir string, ranks ...[]string) *process {
	t.Helper()
	argv := []string{"env", "XDG_CACHE_HOME=" + dir, "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		testenv.Program(t, "mpi", "mpirun"), "--oversubscribe", "--bind-to", "none"}
	for rank, command := range ranks {
		argv = slices.Concat(argv, []string{"-n", "1", "sh", "-c", `echo $$ > $0 && exec "$@"`,
			"pid" + strconv.Itoa(rank)}, command, []string{":"})
	}
	return start(t, dir, argv[:len(argv)-1]...)
}

func pidOf(t *testing.T, dir string, rank int) int {
	t.Helper()
	text, _ := os.ReadFile(filepath.Join(dir, "pid"+strconv.Itoa(rank)))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

// TestMPIRanksEndAsGoroutinesDo has each fault stop a job, which then goes on. Rank 1 cannot see rank 0's folder.
func TestMPIRanksEndAsGoroutinesDo(t *testing.T) {
	testenv.Program(t, "mpi", "mpirun")
	if testing.Short() {
		t.Skip("it waits for a timeout")
	}
	t.Parallel()
	const job = dropoutJob + " --device cpu --checkpoint-every 1ns"
	dir := smallData(t)
	both := func(more ...string) *process {
		return mpirun(t, dir, trainArgs(job, "ranks", more...), trainArgs(job, "ali.ark/nowhere", more...))
	}
	for _, fault := range []struct {
		signal        syscall.Signal
		timeout, want string
	}{
		{syscall.SIGKILL, "1m", `rank 1 \(process \d+|process rank 1 .* signal 9`},
		{syscall.SIGSTOP, "4s", `^kiln: .*rank 1 has been silent for 4s`},
		{syscall.SIGTERM, "1m", `^the same command continues`},
	} {
		p := both("--timeout", fault.timeout, "--max-epochs", "1000")
		p.await("ranks", 3)
		if err := syscall.Kill(pidOf(t, dir, 1), fault.signal); err != nil {
			t.Fatal(err)
		}
		<-p.ended
		if p.ProcessState.Success() {
			t.Errorf("the job ended well after %v", fault.signal)
		}
		p.wait(t, p.ProcessState.ExitCode(), fault.want)
		for rank := range 2 {
			if status, err := os.ReadFile("/proc/" + strconv.Itoa(pidOf(t, dir, rank)) + "/status"); err == nil &&
				!strings.Contains(string(status), "zombie") {
				t.Errorf("after %v, rank %d is left", fault.signal, rank)
			}
		}
	}
	both("--max-epochs", "1000").wait(t, 0, `^worker rank=1 host=`, `^continuing from`, `^ranks/final.nnet: epoch`)
	start(t, dir, trainArgs(job, "goroutines", "--workers", "2", "--checkpoint-every", "0", "--max-epochs", "1000")...).
		wait(t, 0)
	wantSameRun(t, dir, "ranks", "goroutines")
}

func TestMPIRanksMustAgree(t *testing.T) {
	t.Parallel()
	const job = framesJob + " --device cpu"
	dir := smallData(t)
	mpirun(t, dir, trainArgs(job, "run"), trainArgs(job, "run", "--learn-rate", "0.1")).
		wait(t, 1, `^kiln: options and data: rank 1 has --learn-rate = 0.1, but rank 0 has 0.2$`)
	if !testing.Short() {
		mpirun(t, dir, trainArgs(job, "run"), trainArgs(job, "run", "--cv", "ark:absent")).
			wait(t, 1, `^kiln: (rank 1: )?absent: `)
	}
}

// Only rank 0 can see that the run began with no transform, and that its network is the folder's own model.
func TestMPIRanksFollowTheFolderOfRank0(t *testing.T) {
	t.Parallel()
	dir, again := smallData(t), "--network run/final.nnet --learn-rate 0.001"+tables
	check(t, os.CopyFS(filepath.Join(dir, "run"), os.DirFS("testdata/version1/unnormalised")))
	for _, job := range []string{version1Jobs["unnormalised"], again + " --overwrite"} {
		job += " --device cpu"
		mpirun(t, dir, trainArgs(job, "run"), trainArgs(job, "nowhere")).wait(t, 0, "^run/final.nnet: epoch")
	}
	checkpoint.Remove(filepath.Join(dir, "run", "checkpoints"))
	mpirun(t, dir, trainArgs(again, "run"), trainArgs(again, "run")).
		wait(t, 1, "^kiln: --out would replace run/final.nnet")
}
