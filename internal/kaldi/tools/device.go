package tools

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/kiln/kiln"
)

// deviceFlags say where and how a tool computes.
type deviceFlags struct {
	useGPU, precision string
	threads           int
}

func (d *deviceFlags) define(f *flags, useGPU string, threads int) {
	f.string(&d.useGPU, "use-gpu", useGPU,
		"yes, optional or wait for the least busy GPU if there is one; no for the CPU")
	f.string(&d.precision, "precision", cmp.Or(os.Getenv("KILN_PRECISION"), "fp32"),
		"fp32, tf32 or bf16; KILN_PRECISION sets the default")
	f.atLeast(&d.threads, "num-threads", threads, 0, "Threads that compute on the CPU; 0 is one for each core")
}

// open returns the engine, and the option that sets a program's precision.
func (d *deviceFlags) open(s *session, opts ...kiln.OpenOption) (*kiln.Engine, kiln.CompileOption, error) {
	var precision kiln.Precision
	if err := precision.UnmarshalText([]byte(d.precision)); err != nil {
		return nil, nil, fmt.Errorf("--precision or KILN_PRECISION: %w", err)
	}
	// Recipes say "yes" whatever the machine, and rely on a Kaldi without CUDA to ignore it.
	device := map[string]string{"yes": "auto", "optional": "auto", "wait": "auto", "no": "cpu"}[d.useGPU]
	if device == "" {
		return nil, nil, fmt.Errorf("--use-gpu=%s is not yes, no, optional or wait", d.useGPU)
	}
	if d.threads > 0 {
		opts = append(opts, kiln.Threads(d.threads))
	}
	eng, err := kiln.Open(device, append(opts, kiln.Logger(slog.New(logHandler{s})))...)
	if err != nil {
		return nil, nil, err
	}
	if eng.GPU() == nil && (d.useGPU == "yes" || d.useGPU == "wait") {
		s.warnf("There is no GPU that can be used, so the CPU computes; --use-gpu=no says so in advance")
	}
	s.logf("Computing on %s (%s) in %v", eng.Device(), eng.Hardware(), precision)
	return eng, kiln.WithPrecision(precision), nil
}

// logHandler passes an engine's warnings to the tool's log.
type logHandler struct{ s *session }

func (logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (h logHandler) WithGroup(string) slog.Handler                  { return h }
func (h logHandler) WithAttrs([]slog.Attr) slog.Handler             { return h }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		record.Message += " " + attr.String()
	}
	h.s.warnf("%s", record.Message)
	return nil
}

func gpuAvailable(*flags) func(*session) error {
	return func(s *session) error {
		hardware, err := tryGPU(s)
		if err != nil {
			s.print("### NO CUDA GPU CAN BE USED ###\n%v\n", err)
			return errNothing
		}
		s.print("### A CUDA GPU IS AVAILABLE: %s ###\n", hardware)
		return nil
	}
}

// tryGPU runs a step that needs both the matrix library and the compiler.
func tryGPU(s *session) (hardware string, err error) {
	eng, err := kiln.Open("cuda", kiln.Logger(slog.New(logHandler{s})))
	if err != nil {
		return "", err
	}
	defer eng.Close()
	const n = 64
	out, err := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		ones := in[0].Exp()
		return []kiln.Tensor{ones.MatMul(ones).Mean()}
	}, kiln.Heuristic).Run(s.ctx, kiln.NewArray(make([]float32, n*n), n, n))
	if err != nil {
		return "", err
	}
	mean, err := out[0].Float()
	if err == nil && mean != n {
		err = fmt.Errorf("a product that should give %d gave %v", n, mean)
	}
	return eng.Hardware(), err
}
