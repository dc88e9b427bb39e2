package comm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/nccl"
)

// Config is how to join a job.
type Config struct {
	Timeout        time.Duration
	Logger         *slog.Logger
	Address, Token string
	GPU            *cuda.Context // or nil
	Device         string        // for the log
}

// Join makes this process the rank that its launcher says, and returns when all are connected.
func Join(ctx context.Context, c Config) (*Worker, error) {
	l, err := Launched()
	if err != nil {
		return nil, err
	}
	if l.Size == 1 {
		return newLocalWorkers(1, c.Timeout)[0], nil
	}
	notice := time.AfterFunc(min(c.Timeout/2, 10*time.Second), func() {
		c.Logger.Warn("waiting for the other ranks", "launcher", l.Launcher, "rank", l.Rank, "ranks", l.Size,
			"timeout", c.Timeout)
	})
	defer notice.Stop()
	return join(ctx, l, c, func(ctx context.Context, w *Worker, m *rendezvous, roster []member) error {
		notice.Stop()
		return w.connect(ctx, m, roster, c)
	})
}

// join brings the ranks together on the control plane, and then has connect give the worker its transport.
func join(
	ctx context.Context, l Launch, c Config, connect func(context.Context, *Worker, *rendezvous, []member) error,
) (*Worker, error) {
	w, self := newWorker(l.Rank, l.Size, c.Timeout), describeSelf(l, c)
	m, err := newRendezvous(l, c, self.Host)
	if err != nil {
		return nil, w.withRank(err)
	}
	defer m.removeFile()
	conn, hub, err := m.connect(ctx)
	if err != nil {
		return nil, w.withRank(err)
	}
	w.startSession(conn, hub, self)
	ctx, release := w.jobContext(ctx)
	defer release()
	roster, err := receive(ctx, w.session.roster)
	if err == nil {
		m.removeFile()
		w.onHost.start()
		defer w.onHost.stop()
		w.begun.Add(1)
		err = connect(ctx, w, m, roster)
	}
	if err != nil {
		return nil, w.transportFailed(err)
	}
	return w, nil
}

func describeSelf(l Launch, c Config) member {
	host, _ := os.Hostname() // it is only a label
	self := member{Version: version, Rank: l.Rank, Size: l.Size, Host: host, PID: os.Getpid(), Device: c.Device}
	if c.GPU == nil {
		self.NoNCCL = "it is not on a GPU"
	} else if _, err := nccl.Load(); err != nil {
		self.NoNCCL = err.Error()
	} else {
		self.BusID = c.GPU.Device().BusID
	}
	if l.mpi == noMPI {
		self.NoMPI = fmt.Sprintf("%s started it without MPI", l.Launcher)
	}
	return self
}

// connect starts the transport that all ranks can use.
func (w *Worker) connect(ctx context.Context, m *rendezvous, roster []member, c Config) (err error) {
	if w.Rank == 0 {
		for _, m := range roster {
			c.Logger.Info("worker", "rank", m.Rank, "host", m.Host, "pid", m.PID, "device", m.Device)
		}
	}
	lacksNCCL := slices.IndexFunc(roster, func(m member) bool { return m.NoNCCL != "" })
	lacksMPI := slices.IndexFunc(roster, func(m member) bool { return m.NoMPI != "" })
	if lacksNCCL < 0 {
		w.mpi = m.link
		return w.connectGPUs(ctx, roster, c, m.oneHost())
	}
	if lacksMPI >= 0 {
		return Failf("rank %d cannot use MPI (%s), and rank %d cannot use NCCL (%s): start processes on CPUs with "+
			"mpirun, as from `apt install openmpi-bin`, or with srun --mpi=pmix", lacksMPI, roster[lacksMPI].NoMPI,
			lacksNCCL, roster[lacksNCCL].NoNCCL)
	}
	if w.Rank == 0 && (c.GPU != nil || slices.ContainsFunc(roster, func(m member) bool { return m.BusID != "" })) {
		c.Logger.Warn("the GPUs exchange data through MPI on the host, which is slow", "rank", lacksNCCL,
			"cause", roster[lacksNCCL].NoNCCL)
	}
	if m.link == nil {
		m.link, err = startMPI(ctx, m.Launch, c.Timeout)
		if err != nil {
			return err
		}
	}
	w.link = m.link
	return nil
}

func (w *Worker) connectGPUs(ctx context.Context, roster []member, c Config, oneHost bool) error {
	if !oneHost && c.Address != "" {
		oneHost = isLoopback(c.Address)
	}
	err := setDefaults(ncclSettings(oneHost))
	if a, b, found := findSharedGPU(roster); found {
		// NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
		err = errors.Join(err, os.Setenv("NCCL_HOSTID", fmt.Sprint("kiln-rank-", w.Rank)))
		if w.Rank == 0 {
			c.Logger.Warn("ranks share a GPU, so NCCL goes through sockets: right, but slow", "ranks", []int{a, b})
		}
	}
	if err != nil {
		return err
	}
	var id nccl.ID
	if w.Rank == 0 {
		id, err = nccl.NewID()
		if err != nil {
			return err
		}
		w.session.conn.send(message{ID: id.Bytes[:]})
	}
	bytes, err := receive(ctx, w.session.id)
	if err != nil {
		return err
	}
	copy(id.Bytes[:], bytes)
	return w.startNCCL(ctx, c.GPU, id)
}

// findSharedGPU finds two ranks on one card. NCCL goes by the PCI address, so two MIG instances count too.
func findSharedGPU(roster []member) (a, b int, found bool) {
	first := map[string]int{}
	for _, m := range roster {
		if other, taken := first[m.Host+m.BusID]; taken {
			return other, m.Rank, true
		}
		first[m.Host+m.BusID] = m.Rank
	}
	return 0, 0, false
}
