package comm

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

const token = "the secret of the job"

// cluster is ranks that use the real control plane, and memory for their data.
type cluster struct {
	t      *testing.T
	launch Launch
	config Config
	table  *sharedSlots
}

func newCluster(t *testing.T, size int, timeout time.Duration) cluster {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil || listener.Close() != nil {
		t.Fatal(err)
	}
	config := Config{
		Timeout: timeout, Address: listener.Addr().String(), Token: token, Logger: slog.New(slog.DiscardHandler),
	}
	return cluster{
		t, Launch{Launcher: "torchrun", Size: size, Local: size, id: "job"}, config, &sharedSlots{size: size},
	}
}

// start has a rank join, meet the others at a barrier, and leave. With no table it looks for a real transport.
func (c cluster) start(rank int) <-chan error {
	outcome := make(chan error, 1)
	c.launch.Rank = rank
	go func() {
		w, err := join(c.t.Context(), c.launch, c.config,
			func(ctx context.Context, w *Worker, m *rendezvous, roster []member) error {
				if c.table == nil {
					return w.connect(ctx, m, roster, c.config)
				}
				w.link = memory{c.table, rank}
				return nil
			})
		if err == nil {
			err = errors.Join(w.Barrier(c.t.Context()), w.Close())
		}
		outcome <- err
	}()
	return outcome
}

func (c cluster) succeed(ranks ...<-chan error) {
	c.t.Helper()
	for _, outcome := range ranks {
		if err := <-outcome; err != nil {
			c.t.Error(err)
		}
	}
}

func (c cluster) fail(want string, ranks ...<-chan error) {
	c.t.Helper()
	for _, outcome := range ranks {
		wantText(c.t, <-outcome, want)
	}
}

func TestAnotherJobIsRefusedAndDoesNoHarm(t *testing.T) {
	c := newCluster(t, 2, time.Minute)
	first, other := c.start(0), c
	other.config.Token = "the secret of another job"
	c.fail("has another token", other.start(1))
	conn, err := net.Dial("tcp", c.config.Address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, `{"Hello":{"Version":1,"Rank":1,"Size":2}}`+"\n"); err != nil {
		t.Fatal(err)
	}
	c.succeed(first, c.start(1))
	c.succeed(c.start(1), c.start(0)) // the address is free again
}

func TestMisfitsAreNamed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, time.Minute)
	other := c
	other.launch.Size = 2
	c.fail("expects 2 ranks, and rank 0 expects 3", c.start(0), other.start(1))
	c = newCluster(t, 3, time.Minute)
	c.fail("rank 1 was started twice", c.start(0), c.start(1), c.start(1))
	c = newCluster(t, 2, time.Minute)
	c.table = nil
	c.fail("torchrun started it without MPI), and rank 0 cannot use NCCL (it is not on a GPU): start processes on "+
		"CPUs with mpirun", c.start(0), c.start(1))
}

func TestAbsentRanksAreNamed(t *testing.T) {
	t.Parallel()
	a, b := newCluster(t, 4, time.Second), newCluster(t, 2, time.Second)
	alone := b.start(1)
	a.fail("rank 1, rank 3 did not join within 1s", a.start(0), a.start(2))
	b.fail("rank 0 did not join within 1s", alone)
}

func TestASilentHubIsNamed(t *testing.T) {
	t.Parallel()
	ours, theirs := net.Pipe()
	defer theirs.Close()
	config, err := credentials(token)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = io.Copy(io.Discard, tls.Server(theirs, config)) }()
	conn, err := handshake(t.Context(), tls.Client(ours, config), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	w := newWorker(1, 2, time.Second)
	w.startSession(conn, nil, member{})
	<-w.job.Done()
	wantText(t, w.Err(), "rank 0 has been silent for 1s")
}

func TestMeetingThroughAFile(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, t.TempDir())
	}
	c := newCluster(t, 3, time.Minute)
	stale := hubAddress{version, []string{c.config.Address}, token}
	c.config.Address, c.config.Token = "", ""
	m, err := newRendezvous(c.launch, c.config, describeSelf(c.launch, c.config).Host)
	if err != nil {
		t.Fatal(err)
	}
	m.hub = stale
	if err := m.writeFile(); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(m.file); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("others can read the secret: %v, %v", info, err)
	}
	c.succeed(c.start(2), c.start(1), c.start(0))
	if left, err := os.ReadDir(filepath.Dir(m.file)); err != nil || len(left) > 0 {
		t.Errorf("%v is left behind: %v", left, err)
	}
}
