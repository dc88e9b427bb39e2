package comm

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/comm/mpi"
)

// mpiLink is the transport between processes that are not all on GPUs.
type mpiLink struct {
	world   *mpi.World
	size    int
	timeout time.Duration
}

func startMPI(ctx context.Context, l Launch, timeout time.Duration) (*mpiLink, error) {
	// These libraries would otherwise take over signals that Go needs, such as that of a nil pointer.
	settings := map[string]string{
		"OMPI_MCA_opal_signal": "", "UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0", "IPATH_NO_BACKTRACE": "1",
		"HFI_NO_BACKTRACE": "1",
	}
	if l.oneHost() { // shared memory only, so that nothing listens on the network
		settings["OMPI_MCA_pml"], settings["OMPI_MCA_btl"] = "ob1", "self,vader"
	}
	if err := setDefaults(settings); err != nil {
		return nil, err
	}
	world, err := mpi.Init(ctx, l.mpi == openMPI, l.Size)
	if err != nil {
		return nil, err
	}
	return &mpiLink{world, l.Size, timeout}, nil
}

// setDefaults sets the environment variables that the user has not.
func setDefaults(settings map[string]string) (err error) {
	for name, value := range settings {
		if _, set := os.LookupEnv(name); !set {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

var mpiOps = map[Op]mpi.Op{Sum: mpi.Sum, Max: mpi.Max, Min: mpi.Min}

func (m *mpiLink) allReduce(ctx context.Context, op Op, parts []backend.Part) error {
	for _, p := range parts {
		if err := m.world.AllReduce(ctx, p.Data, len(p.Data)/p.DType.Size(), p.DType, mpiOps[op]); err != nil {
			return err
		}
	}
	return nil
}

func (m *mpiLink) broadcast(ctx context.Context, data []byte, root int) error {
	return m.world.Broadcast(ctx, data, root)
}

func (m *mpiLink) allGather(ctx context.Context, all []byte) error {
	return m.world.AllGather(ctx, all, len(all)/m.size)
}

// close leaves MPI running after a failure: ending it would wait for the rank at fault.
func (m *mpiLink) close(orderly bool) error {
	if !orderly {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
	defer cancel()
	return m.world.Finalize(ctx)
}
