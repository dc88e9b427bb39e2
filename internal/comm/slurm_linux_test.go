package comm

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// startTask starts a process that stands for a task of srun's, and returns its pid.
func startTask(t *testing.T, attributes *syscall.SysProcAttr) int {
	task := exec.CommandContext(t.Context(), "sleep", "600")
	task.SysProcAttr = attributes
	if attributes.Setctty {
		task.Stdin = openTerminal(t)
	}
	if err := task.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = task.Wait() }) // the end of the test kills it
	return task.Process.Pid
}

func openTerminal(t *testing.T) *os.File {
	open := func(path string) *os.File {
		f, err := os.OpenFile(path, os.O_RDWR|syscall.O_NOCTTY, 0)
		if err != nil {
			t.Skipf("there is no pseudo-terminal: %v", err)
		}
		t.Cleanup(func() { _ = f.Close() })
		return f
	}
	master := int(open("/dev/ptmx").Fd())
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	return open(fmt.Sprint("/dev/pts/", number))
}

func TestSlurmShellIsOneProcess(t *testing.T) {
	const step = "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=40405 "
	task := func(rank, pid int) string { return fmt.Sprintf(step+"SLURM_PROCID=%d SLURM_TASK_PID=%d", rank, pid) }
	shell := task(0, startTask(t, &syscall.SysProcAttr{Setsid: true, Setctty: true}))
	for name, c := range map[string]struct {
		env  string
		size int
	}{
		"srun --pty bash":              {shell, 1},
		"srun --mpi=pmix --pty bash":   {shell + " PMIX_RANK=0", 1},
		"srun --mpi=pmi2 --pty bash":   {shell + " PMI_RANK=0 PMI_SIZE=4", 1},
		"a container in that shell":    {task(0, 1<<23), 1},
		"--workers in that shell":      {shell + " KILN_RANK=1 KILN_SIZE=2", 2},
		"mpirun in that shell":         {shell + " OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=3", 3},
		"MPICH's mpirun in that shell": {shell + " PMI_RANK=0 PMI_SIZE=3 MPI_LOCALNRANKS=3", 3},

		"the task itself":         {task(0, os.Getpid()), 4},
		"a script as the task":    {task(0, startTask(t, &syscall.SysProcAttr{})), 4},
		"a task with no terminal": {task(0, startTask(t, &syscall.SysProcAttr{Setsid: true})), 4},
		"another rank":            {task(2, 1<<23), 4},
	} {
		got, err := launched(environment(c.env))
		if got.Size != c.size || (got.Launcher == "") != (c.size == 1) || err != nil {
			t.Errorf("%s gives %+v, %v; want %d ranks", name, got, err, c.size)
		}
	}
}
