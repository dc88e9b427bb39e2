package job

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
)

// Device is a flag that has the form of a name for [kiln.Open]. The machine may still lack that device.
type Device string

var deviceForm = regexp.MustCompile(`^(auto|cpu|ref|cuda(:\d+|:(?i:gpu-|mig-).+)?)$`)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Device) UnmarshalText(text []byte) error {
	if !deviceForm.Match(text) {
		return fmt.Errorf("unknown device %q: use auto, cpu, cuda, or cuda:N for one GPU", text)
	}
	*d = Device(text)
	return nil
}

// EngineFlags are embedded, with the tag `embed:""`, by the commands that compute.
type EngineFlags struct {
	Device     Device          `default:"auto" vary:"" placeholder:"NAME" help:"${device}"`
	Precision  *kiln.Precision `placeholder:"P" help:"fp32, tf32 or bf16 (default: by the device)."`
	Algorithms TuningFlags     `embed:"" group:"GPU algorithms"`
}

// Open starts the engine, and says what it runs on. It settles the precision, for which it is told a GPU's default.
func (f *EngineFlags) Open(con *Console, onGPU kiln.Precision, opts ...kiln.OpenOption) (*kiln.Engine, error) {
	eng, err := kiln.Open(string(f.Device), append(opts, kiln.Logger(con.Log))...)
	if err != nil {
		return nil, err
	}
	if gpu := eng.GPU(); gpu == nil || gpu.Device().Major < 8 { // no tensor cores for tf32 or bf16
		onGPU = kiln.FP32
	}
	f.Precision = cmp.Or(f.Precision, &onGPU)
	con.Printf("device %s (%s), precision %v", eng.Device(), eng.Hardware(), *f.Precision)
	return eng, nil
}

// Compile returns the options for a command's programs, once the engine is open.
func (f *EngineFlags) Compile() []kiln.CompileOption {
	return append(f.Algorithms.Options(), kiln.WithPrecision(*f.Precision))
}

// SpreadingFlags ends the advice of a job that has them.
const SpreadingFlags = "; --accumulate makes up for a smaller batch, and --shard spreads a model over --workers"

// AdviseOnMemory names the flags to change in an error for a lack of memory.
func AdviseOnMemory(err *error, flags string) {
	if errors.Is(*err, cuda.ErrOutOfMemory) {
		*err = fmt.Errorf("%w. The flags that set the size are %s", *err, flags)
	}
}

// TuningFlags say how a GPU chooses its algorithms.
type TuningFlags struct {
	Tuning string `vary:"" enum:"measured,heuristic,deterministic" default:"measured" placeholder:"HOW" help:"${how}"`

	WorkspaceLimit *uint32 `vary:"" placeholder:"MIB" help:"${workspace_limit}"`
}

var tunings = map[string]kiln.Tuning{
	"measured": kiln.Measured, "heuristic": kiln.Heuristic, "deterministic": kiln.Deterministic,
}

// Options returns the flags as options.
func (f TuningFlags) Options() []kiln.CompileOption {
	opts := []kiln.CompileOption{tunings[f.Tuning]}
	if f.WorkspaceLimit != nil {
		opts = append(opts, kiln.WorkspaceLimit(int64(*f.WorkspaceLimit)<<20))
	}
	return opts
}

// MemoryFlags are those of the commands that train.
type MemoryFlags struct {
	MemoryLimit *uint32 `vary:"" min:"1" placeholder:"MIB" help:"${memory_limit}"`
}

// Option returns the flag as an option, or nil.
func (f MemoryFlags) Option() kiln.CompileOption {
	if f.MemoryLimit == nil {
		return nil
	}
	return kiln.MemoryLimit(int64(*f.MemoryLimit) << 20)
}
