package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/generate"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/tokenizer"
)

// ErrInput marks an error in what a call was given, such as a bad option, a prompt that is too long, or a task that
// the model was not made for.
var ErrInput = errors.New("bad input")

type inputError struct{ error }

func (inputError) Is(target error) bool { return target == ErrInput }

func (e inputError) Unwrap() error { return e.error }

func inputf(format string, args ...any) error { return inputError{fmt.Errorf(format, args...)} }

// Model is a pretrained model on an engine, with its tokenizer.
type Model struct {
	name       string
	eng        *kiln.Engine
	checkpoint *textmodel.Checkpoint
	net        *textmodel.Model
	tokenizer  *tokenizer.Tokenizer
	precision  kiln.Precision
	compile    []kiln.CompileOption
	generator  *generate.Engine // nil unless it generates

	mu       sync.Mutex
	programs map[programKey]*kiln.Program // nil once closed
	runs     sync.WaitGroup
}

var loadOptions = []string{"Precision", "Quantize", "Compile", "MaxBatch", "CacheTokens"}

// Load puts a model on an engine. The name is a folder that exists, or else the hub's owner/name[@revision].
// Downloads take only the files needed, share Python's cache, and follow its variables, such as HF_HOME, HF_TOKEN and
// HF_HUB_OFFLINE.
//
// Its options are [Logger], [Precision], [Quantize], [Compile] and, for a decoder, [MaxBatch] and [CacheTokens].
func Load(ctx context.Context, eng *kiln.Engine, name string, opts ...Option) (*Model, error) {
	c, err := parse("Load", opts, append(loadOptions, "Logger")...)
	if err != nil {
		return nil, err
	}
	folder, err := textmodel.Find(ctx, name, c.log)
	if err != nil {
		return nil, err
	}
	return load(ctx, eng, folder, c)
}

// LoadFS is [Load] for the files at the top of a file system, such as a part of an embed.FS. It has no [Logger].
func LoadFS(ctx context.Context, eng *kiln.Engine, files fs.FS, opts ...Option) (*Model, error) {
	c, err := parse("LoadFS", opts, loadOptions...)
	if err != nil {
		return nil, err
	}
	if files == nil {
		return nil, errors.New("the file system is nil")
	}
	return load(ctx, eng, &textmodel.Folder{Name: "model", FS: files}, c)
}

func load(ctx context.Context, eng *kiln.Engine, folder *textmodel.Folder, c config) (*Model, error) {
	if eng == nil {
		return nil, errors.New("the engine is nil")
	}
	ck, err := folder.Read(ctx)
	if err == nil {
		err = ck.Quantize(c.bits)
	}
	if err != nil {
		return nil, err
	}
	if !ck.Generates() && c.engine.Batch+c.engine.Places > 0 {
		return nil, inputf("%s does not generate text, so it has no batch of texts or cache to size", folder.Name)
	}
	onGPU := ck.Config.Decoder() && eng.GPU() != nil
	if c.precision == nil && onGPU {
		c.precision = new(kiln.BF16)
	}
	precision := *cmp.Or(c.precision, new(kiln.FP32))
	c.engine.Compile = append([]kiln.CompileOption{kiln.WithPrecision(precision)}, c.engine.Compile...)
	m := &Model{name: folder.Name, eng: eng, checkpoint: ck, precision: precision, compile: c.engine.Compile}
	m.programs = map[programKey]*kiln.Program{}
	if onGPU && precision == kiln.BF16 {
		m.net = textmodel.New(ck, func(string) kiln.DType { return kiln.BFloat16 })
		m.net.Activations = kiln.BFloat16
	} else {
		m.net = textmodel.New(ck, ck.Type)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		m.tokenizer, err = folder.Tokenizer(groupCtx)
		return err
	})
	group.Go(func() error { return ck.LoadModel(groupCtx, eng, m.net, kiln.Vars(m.net)) })
	if err := group.Wait(); err != nil {
		_ = m.Close() // the first error says more
		return nil, err
	}
	if ck.Generates() {
		m.generator = generate.New(eng, m.net, c.engine)
	}
	return m, nil
}

// Close ends the calls that are under way, and frees what the model holds on its engine. Close it before the engine.
// Closing again does nothing.
func (m *Model) Close() error {
	m.mu.Lock()
	programs := m.programs
	m.programs = nil
	m.mu.Unlock()
	if programs == nil {
		return nil
	}
	var err error
	if m.generator != nil {
		err = m.generator.Close()
	}
	m.runs.Wait()
	for _, p := range programs {
		p.Close()
	}
	return cmp.Or(err, m.eng.Release(kiln.Vars(m.net)))
}

// Name returns the name that the model was loaded by.
func (m *Model) Name() string { return m.name }

// Precision returns how the model computes.
func (m *Model) Precision() kiln.Precision { return m.precision }

// Tokenizer returns the model's tokenizer.
func (m *Model) Tokenizer() *tokenizer.Tokenizer { return m.tokenizer }

// Labels returns the classes of the model's head, or nil if it has none. One that scores pairs has one class.
func (m *Model) Labels() []string { return slices.Clone(m.net.Config.Labels) }

// Context returns the most tokens that the model takes: the length to which texts are cut or, for a model that
// generates, that of a prompt and its continuation together.
func (m *Model) Context() int {
	if m.generator != nil {
		return m.generator.Context()
	}
	most := m.net.Config.Context()
	return min(cmp.Or(m.checkpoint.Sentence.MaxLength, m.tokenizer.MaxLength(), most), most)
}

// String gives the model's name, family and size.
func (m *Model) String() string {
	c := m.net.Config
	return fmt.Sprintf("%s: %s, %d layers of width %d, %.1fM parameters, a context of %d tokens",
		m.name, c.Type, c.Depth, c.Width, float64(m.net.Size())/1e6, m.Context())
}

// checkIDs refuses tokens that the model has no embedding for.
func (m *Model) checkIDs(ids []int32) error {
	for _, id := range ids {
		if id < 0 || int(id) >= m.net.Config.Vocabulary {
			return fmt.Errorf("token %d is not among the model's %d", id, m.net.Config.Vocabulary)
		}
	}
	return nil
}
