package comm

import (
	"os"
	"path/filepath"
	"strings"
)

// inSlurmShell reports whether this process was started from the shell of `srun --pty bash`. It then inherits rank 0's
// variables, but the shells of the other tasks have exited, and started nothing.
//
// SLURM_PTY_PORT alone does not tell: `srun --pty kiln` has it too, and an srun typed in that shell passes it on. Only
// in the shell does the task have a terminal, and give each command a process group of its own.
func inSlurmShell(env func(string) string) bool {
	if env("SLURM_PTY_PORT") == "" || env("SLURM_PROCID") != "0" {
		return false
	}
	task, visible := readProcess(env("SLURM_TASK_PID"))
	if !visible {
		return true
	}
	self, _ := readProcess("self")
	return task.hasTerminal && task.group != self.group
}

type process struct {
	group       string
	hasTerminal bool
}

func readProcess(pid string) (p process, ok bool) {
	stat, err := os.ReadFile(filepath.Join("/proc", pid, "stat"))
	// After the name, which is in brackets and may hold any character: state, parent, group, session, terminal.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if pid == "" || err != nil || len(fields) < 5 {
		return p, false
	}
	return process{group: fields[2], hasTerminal: fields[4] != "0"}, true
}
