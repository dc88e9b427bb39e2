//go:build linux

package dist_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/testing/testenv"
)

// mpirun runs the job under a command that ends with mpirun and its flags.
func (j job) mpirun(timeout string, command ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(j.t.Context(), 90*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0],
		slices.Concat(command[1:], []string{"-n", strconv.Itoa(j.size)}, j.argv)...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	cmd.Env = append(os.Environ(), "KILN_TIMEOUT="+timeout, "XDG_CACHE_HOME="+j.folder, "TMPDIR="+j.folder,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_rmaps_base_oversubscribe=1", "OMPI_MCA_hwloc_base_binding_policy=none",
		"PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe")
	return cmd.CombinedOutput()
}

func TestMPI(t *testing.T) {
	mpirun := testenv.Program(t, "mpi", "mpirun")
	for play, size := range map[string]int{"all": 2, "bf16": 3, "sharded": 4} {
		t.Run(play, func(t *testing.T) {
			j := newJob(t, size, play, "cpu")
			output, err := j.mpirun("1m", mpirun)
			j.succeeded(output, err)
			if host := must(os.Hostname()); strings.Count(string(output), "host="+host) != size {
				t.Error("the log does not list each rank's host once")
			}
		})
	}
}

func TestFaultsUnderMPINameTheRank(t *testing.T) {
	mpirun := testenv.Program(t, "mpi", "mpirun")
	for play, want := range map[string]string{
		"killed":   "rank 1 (process",
		"killed 0": "rank 0 (process",
		"stopped":  "rank 1 has been silent for 3s",
		"stuck":    "rank 1 is stuck",
		"absent":   "rank 1 did not join within 3s",
		"fails":    "rank 1: the disk is full",
		"leaves":   "rank 1 left the job",
	} {
		t.Run(play, func(t *testing.T) {
			t.Parallel()
			timeout, culprit := "1m", must(strconv.Atoi(want[5:6]))
			if slices.Contains([]string{"stopped", "stuck", "absent"}, play) {
				timeout = "3s"
			}
			j := newJob(t, 3, play, "cpu")
			output, err := j.mpirun(timeout, mpirun)
			j.failed(output, err, culprit, want)
		})
	}
}

// TestMPIAcrossNetworks makes two hosts of two network namespaces, with a cable between them and no other way out.
func TestMPIAcrossNetworks(t *testing.T) {
	mpirun, ip := testenv.Program(t, "mpi", "mpirun"), testenv.Program(t, "netns", "ip")
	j := newJob(t, 2, "train", "cpu")
	run := func(format string, args ...any) error {
		line := fmt.Sprintf(format, args...)
		if output, err := exec.Command(ip, strings.Fields(line)...).CombinedOutput(); err != nil {
			return fmt.Errorf("ip %s: %w: %s", line, err, output)
		}
		return nil
	}
	spaces := []string{fmt.Sprint("kiln-a-", os.Getpid()), fmt.Sprint("kiln-b-", os.Getpid())}
	for _, space := range spaces {
		testenv.Need(t, "netns", run("netns add %s", space))
		t.Cleanup(func() { check(run("netns delete %s", space)) })
	}
	testenv.Need(t, "netns", run("link add cable netns %s type veth peer name cable netns %s", spaces[0], spaces[1]))
	for i, space := range spaces {
		check(run("-n %s address add 192.0.2.%d/24 dev cable", space, i+1))
		check(run("-n %s link set cable up", space))
		check(run("-n %s link set lo up", space))
	}
	shell := filepath.Join(j.folder, "remote")
	script := "#!/bin/sh\nshift\nexec %s netns exec %s unshare --uts sh -c \"hostname second; $*\"\n"
	check(os.WriteFile(shell, fmt.Appendf(nil, script, ip, spaces[1]), 0o700))
	output, err := j.mpirun("1m", ip, "netns", "exec", spaces[0], mpirun, "--mca", "plm_rsh_agent", shell, "--host",
		"192.0.2.1,192.0.2.2")
	j.succeeded(output, err)
	if !strings.Contains(string(output), "rank=1 host=second") {
		t.Error("rank 1 was not on the second host")
	}
}
