package kiln

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/engine"
)

// Engine runs programs on one device, and holds its own value of each variable that it has met.
type Engine struct {
	core   *engine.Engine
	device backend.Device
	logger *slog.Logger

	// The engine's own variables: the random generator's key and counter, what its rank in a group adds to that key,
	// and the flag that holds back updates.
	key, step, rankKey, held *Var

	profile *Profile // guarded by the core's lock
}

// An OpenOption configures an engine.
type OpenOption struct{ set func(*openConfig) }

type openConfig struct {
	seed    uint64
	threads int
	logger  *slog.Logger
}

// Seed sets what the initial values of variables and all random tensors follow from. The default is 0.
func Seed(seed uint64) OpenOption { return OpenOption{func(c *openConfig) { c.seed = seed }} }

// Threads sets how many threads compute on the CPU, or compile for a GPU. The default is GOMAXPROCS.
func Threads(n int) OpenOption { return OpenOption{func(c *openConfig) { c.threads = n }} }

// Logger sets where the engine says which GPU it took, or why it could not use one, and what a step computes
// twice or in chunks to fit in memory. The default is slog's.
func Logger(l *slog.Logger) OpenOption { return OpenOption{func(c *openConfig) { c.logger = l }} }

// Open starts an engine on a device:
//
//   - "auto" is the least busy GPU, or the CPU if there is none. A GPU that cannot be used is logged with the
//     reason and the cure.
//   - "cuda" is the least busy GPU, and "cuda:1", "cuda:GPU-..." or "cuda:MIG-..." one by index or UUID.
//     These never fall back.
//   - "cpu" is the CPU.
//   - "ref" computes everything in float64, with plain loops. It is for checking the others.
func Open(device string, opts ...OpenOption) (*Engine, error) {
	config := openConfig{threads: runtime.GOMAXPROCS(0), logger: slog.Default()}
	for _, opt := range opts {
		if opt.set != nil {
			opt.set(&config)
		}
	}
	if config.threads < 1 {
		return nil, fmt.Errorf("an engine needs at least one thread, not %d", config.threads)
	}
	config.logger = cmp.Or(config.logger, slog.New(slog.DiscardHandler))
	dev, err := openDevice(device, config)
	if err != nil {
		return nil, err
	}
	own := func(name string, d DType, init Init) *Var {
		v := NewBuffer(d, init)
		v.ir.Name = name
		return v
	}
	e := &Engine{
		device:  dev,
		logger:  config.logger,
		key:     own("random key", Int64, Values(Scalar(int64(mix(config.seed))))),
		step:    own("random step", Int64, Init{}),
		rankKey: own("random key of the rank", Int64, Init{}),
		held:    own("held", Bool, Init{}),
	}
	e.core = engine.New(dev, config.seed, e.held.inner())
	return e, nil
}

// inner returns the engine's insides, or nil, whose methods return an error.
func (e *Engine) inner() *engine.Engine {
	if e == nil {
		return nil
	}
	return e.core
}

// do calls f between two runs.
func (e *Engine) do(f func(*engine.Store) error) error { return e.inner().Do(context.Background(), f) }

// Device returns the name that opens this engine's device again, such as "cpu" or "cuda:1".
func (e *Engine) Device() string {
	id, _ := e.device.Name()
	return id
}

// Hardware describes the device, as in "NVIDIA H100 80GB HBM3".
func (e *Engine) Hardware() string {
	_, hardware := e.device.Name()
	return hardware
}

// Memory returns the bytes that the engine holds on its device now, and the most that it ever has: variables,
// device arrays, and its programs' working memory.
func (e *Engine) Memory() (inUse, peak int64) {
	inUse, peak = e.device.Memory()
	if e.core.Closed() {
		return 0, peak
	}
	return inUse, peak
}

// RandomState returns the variables behind the engine's random tensors. Saving and loading them with a model lets
// a run continue with the numbers that it would have drawn.
func (e *Engine) RandomState() *VarSet { return Vars(map[string]*Var{"key": e.key, "step": e.step}) }

// Wait returns when every queued run is done, with any error of theirs that has not been returned yet.
func (e *Engine) Wait(ctx context.Context) error {
	return e.inner().Drained(ctx, func(*engine.Store) error { return nil })
}

// Close waits for queued runs, and releases everything that the engine, its programs and its arrays hold on the
// device. It returns any error of a run that has not been returned yet. Closing again does nothing.
func (e *Engine) Close() error { return e.inner().Close() }
