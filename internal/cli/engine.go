package cli

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
)

// deviceName is a flag that has the form of a name for [kiln.Open]. The machine may still lack that device.
type deviceName string

var deviceForm = regexp.MustCompile(`^(auto|cpu|ref|cuda(:\d+|:(?i:gpu-).+)?)$`)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *deviceName) UnmarshalText(text []byte) error {
	if !deviceForm.Match(text) {
		return fmt.Errorf("unknown device %q: use auto, cpu, cuda, or cuda:N for one GPU", text)
	}
	*d = deviceName(text)
	return nil
}

// engineFlags are embedded, with the tag `embed:""`, by the commands that compute.
type engineFlags struct {
	Device     deviceName      `default:"auto" placeholder:"NAME" help:"Where to compute: auto, cpu, cuda or cuda:N (default: auto)."`
	Precision  *kiln.Precision `placeholder:"P" help:"fp32, tf32 or bf16 (default: fp32 on the CPU, tf32 on a GPU)."`
	Algorithms tuningFlags     `embed:""`
}

// compile returns the options for a command's programs, given the precision that open returned.
func (f engineFlags) compile(precision kiln.Precision) []kiln.CompileOption {
	return append(f.Algorithms.options(), kiln.WithPrecision(precision))
}

// open starts the engine, says what it runs on, and returns it with the precision to use.
func (f engineFlags) open(con *console, opts ...kiln.OpenOption) (*kiln.Engine, kiln.Precision, error) {
	return f.openPreferring(kiln.TF32, con, opts...)
}

// openPreferring is open, with another default for the precision on a GPU.
func (f engineFlags) openPreferring(onGPU kiln.Precision, con *console, opts ...kiln.OpenOption) (*kiln.Engine, kiln.Precision, error) {
	eng, err := kiln.Open(string(f.Device), append(opts, kiln.Logger(con.log))...)
	if err != nil {
		return nil, 0, err
	}
	precision := kiln.FP32
	if f.Precision != nil {
		precision = *f.Precision
	} else if strings.HasPrefix(eng.Device(), "cuda") {
		precision = onGPU
	}
	con.printf("device %s (%s), precision %v", eng.Device(), eng.Hardware(), precision)
	return eng, precision, nil
}

// adviseOnMemory names the flags to change in an error for a lack of memory. It goes by the words, which are all that
// the host's error and another rank's have in common with a GPU's.
func adviseOnMemory(err *error, flags string) {
	if *err != nil && strings.Contains((*err).Error(), cuda.ErrOutOfMemory.Error()) {
		*err = fmt.Errorf("%w. The flags that set the size are %s", *err, flags)
	}
}
