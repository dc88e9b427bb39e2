package comm

import (
	"strings"
	"testing"
)

func environment(text string) func(string) string {
	return func(name string) string {
		for setting := range strings.FieldsSeq(text) {
			if value, found := strings.CutPrefix(setting, name+"="); found {
				return value
			}
		}
		return ""
	}
}

func TestLaunchers(t *testing.T) {
	const (
		srun  = " SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=6 SLURM_JOB_ID=7"
		ompi  = " OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=n"
		torch = " RANK=2 WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=80"
	)
	for env, want := range map[string]Launch{
		"":                              {Size: 1, Local: 1},
		"RANK=3":                        {Size: 1, Local: 1},
		"SLURM_PROCID=0 SLURM_NTASKS=8": {Size: 1, Local: 1},

		srun:                            {Launcher: "srun", Rank: 5, Size: 6, id: "SLURM_JOB_ID=7"},
		"SLURM_STEP_NUM_NODES=1" + srun: {Launcher: "srun", Rank: 5, Size: 6, Local: 6, id: "SLURM_JOB_ID=7"},
		"PMIX_RANK=5" + srun:            {Launcher: "srun", Rank: 5, Size: 6, id: "SLURM_JOB_ID=7", mpi: openMPI},
		"PMI_RANK=5 PMI_SIZE=6" + srun:  {Launcher: "srun", Rank: 5, Size: 6, id: "SLURM_JOB_ID=7", mpi: mpich},
		"OMPI_COMM_WORLD_LOCAL_SIZE=4" + ompi: {
			Launcher: "mpirun", Rank: 1, Size: 4, Local: 4, id: "PMIX_NAMESPACE=n", mpi: openMPI,
		},

		ompi + srun: {Launcher: "mpirun", Rank: 1, Size: 4, id: "PMIX_NAMESPACE=n", mpi: openMPI, viaMPI: true},

		"LOCAL_WORLD_SIZE=4" + torch: {
			Launcher: "torchrun", Rank: 2, Size: 4, Local: 4, id: "MASTER_ADDR=a MASTER_PORT=80",
		},

		torch + srun: {Launcher: "torchrun", Rank: 2, Size: 4, id: "MASTER_ADDR=a MASTER_PORT=80", address: "a:81"},

		"KILN_RANK=0 KILN_SIZE=2" + srun: {Launcher: "kiln", Size: 2},

		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2" + srun: {
			Launcher: "mpirun", Rank: 1, Size: 2, Local: 2, mpi: mpich, viaMPI: true,
		},
	} {
		if got, err := launched(environment(env)); got != want || err != nil {
			t.Errorf("%s gives %+v, %v; want %+v", env, got, err, want)
		}
	}
	for _, env := range []string{
		"KILN_RANK=0", "RANK=2 WORLD_SIZE=2", "RANK=x WORLD_SIZE=2", "PMI_RANK=-1 PMI_SIZE=2",
	} {
		name, _, _ := strings.Cut(env, "=")
		_, err := launched(environment(env))
		wantText(t, err, name)
	}
}

func TestOnlyAJobThatSpansHostsListensOnTheNetwork(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for _, c := range []struct {
		local         int
		address, want string
	}{
		{2, "", "127.0.0.1:0"}, {1, "", ":0"}, {0, "localhost:5", "localhost:5"}, {0, "127.0.0.1:5", "127.0.0.1:5"},
		{1, "first:5", ":5"},
	} {
		m, err := newRendezvous(Launch{Size: 2, Local: c.local, id: "job"}, Config{Address: c.address, Token: "secret"},
			"first")
		if err != nil {
			t.Fatal(err)
		}
		if got := m.listenAddress(); got != c.want {
			t.Errorf("%+v listens at %q", c, got)
		}
	}
	_, err := newRendezvous(Launch{Size: 2}, Config{Address: "first:5"}, "first")
	wantText(t, err, TokenVar)
	_, err = newRendezvous(Launch{Size: 2}, Config{}, "first")
	wantText(t, err, AddressVar)
}
