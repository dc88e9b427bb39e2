package comm

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

// The environment variables of kiln's own.
const (
	RankVar    = "KILN_RANK"
	SizeVar    = "KILN_SIZE"
	AddressVar = "KILN_ADDRESS"
	TokenVar   = "KILN_TOKEN"
	TimeoutVar = "KILN_TIMEOUT"
)

// DefaultTimeout applies where neither an option nor TimeoutVar gives one.
const DefaultTimeout = 5 * time.Minute

// Launch is what a process can learn about its job from the environment.
type Launch struct {
	Launcher   string // "" if there is none
	Rank, Size int
	Local      int // how many of the ranks are on this host, or 0 if the launcher does not say

	id      string // tells the job from the user's others; "" if the launcher has nothing that does
	address string // where rank 0 can listen, if the launcher knows its host
	mpi     family
	viaMPI  bool // the ranks find each other through it
}

// family is the kind of MPI library that can start under a launcher.
type family int

const (
	noMPI family = iota
	openMPI
	mpich
)

// launchers are in the order in which they nest, the innermost first: srun may start mpirun's daemons, or torchrun.
var launchers = []struct {
	name, rank, size string
	more             func(l *Launch, env func(string) string)
}{
	{"kiln", RankVar, SizeVar, func(*Launch, func(string) string) {}},
	{"torchrun", "RANK", "WORLD_SIZE", func(l *Launch, env func(string) string) {
		l.Local = count(env("LOCAL_WORLD_SIZE"))
		l.id = values(env, "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
		if port := count(env("MASTER_PORT")); port > 0 && env("MASTER_ADDR") != "" && !l.oneHost() {
			l.address = net.JoinHostPort(env("MASTER_ADDR"), strconv.Itoa(port+1)) // torchrun has the port itself
		}
	}},
	{"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", func(l *Launch, env func(string) string) {
		l.Local = count(env("OMPI_COMM_WORLD_LOCAL_SIZE"))
		l.id = values(env, "PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR")
		// MPI cannot say who is missing when it starts, so it is left out where a file can do its part.
		l.mpi, l.viaMPI = openMPI, l.id == "" || !l.oneHost()
	}},
	{"mpirun", "PMI_RANK", "PMI_SIZE", func(l *Launch, env func(string) string) {
		l.Local, l.mpi, l.viaMPI = count(env("MPI_LOCALNRANKS")), mpich, true
		if env("MPI_LOCALNRANKS") == "" && env(slurmSize) != "" { // srun --mpi=pmi2
			l.Launcher, l.viaMPI = "srun", false
			slurm(l, env)
		}
	}},
	{"srun", "SLURM_PROCID", slurmSize, slurm},
}

// slurmSize is set only by srun. SLURM_NTASKS is also set in a batch script, which is one process.
const slurmSize = "SLURM_STEP_NUM_TASKS"

func slurm(l *Launch, env func(string) string) {
	if env("SLURM_STEP_NUM_NODES") == "1" {
		l.Local = l.Size
	}
	l.id = values(env, "SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
	if env("PMIX_RANK") != "" {
		l.mpi = openMPI
	}
}

// Launched reads the environment. With no launcher it gives rank 0 of 1.
func Launched() (Launch, error) { return launched(os.Getenv) }

func launched(env func(string) string) (Launch, error) {
	for _, from := range launchers {
		rank, size := env(from.rank), env(from.size)
		if rank == "" && size == "" || (rank == "" || size == "") && from.rank != RankVar {
			continue
		}
		l := Launch{Launcher: from.name, Size: count(size)}
		var err error
		l.Rank, err = strconv.Atoi(rank)
		if err != nil || l.Rank < 0 || l.Rank >= l.Size {
			return l, fmt.Errorf("%s=%q and %s=%q are not a rank, from 0, and the number of ranks",
				from.rank, rank, from.size, size)
		}
		from.more(&l, env)
		if l.Launcher == "srun" && inSlurmShell(env) {
			break
		}
		return l, nil
	}
	return Launch{Size: 1, Local: 1}, nil
}

func (l Launch) oneHost() bool { return l.Local == l.Size }

func count(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0
	}
	return max(n, 0)
}

func values(env func(string) string, names ...string) string {
	var set []string
	for _, name := range names {
		if value := env(name); value != "" {
			set = append(set, name+"="+value)
		}
	}
	return strings.Join(set, " ")
}
