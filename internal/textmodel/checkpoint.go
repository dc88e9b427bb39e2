package textmodel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/safetensors"
)

// Checkpoint describes the model in a folder, and where its weights are.
type Checkpoint struct {
	Config     *Config
	Sentence   Sentence
	Generation Generation

	folder     *Folder
	tensors    map[string]stored // a module's are named by its path, as in 2_Dense/linear.weight
	files      []string          // that hold them, but for an adapter's
	configText []byte
	bits       int // of a model's quantized weights, or 0

	adapter       *adapterConfig // or nil
	adapterFolder *Folder        // and then folder is the base's
	record        baseRecord     // empty unless the adapter has one
}

type stored struct {
	file, name, dtype string
	rows              int
}

// Read reads the settings, and then the headers of the weights, which it downloads if need be.
func (f *Folder) Read(ctx context.Context) (*Checkpoint, error) {
	if f.Has(AdapterConfigFile) {
		return f.readAdapted(ctx)
	}
	return f.readWhole(ctx)
}

func (f *Folder) readWhole(ctx context.Context) (*Checkpoint, error) {
	ck, err := f.ReadSettings(ctx)
	if err != nil {
		return nil, err
	}
	dirs := []string{""}
	for _, module := range ck.Sentence.After {
		if module.Kind == "Dense" {
			dirs = append(dirs, module.Path+"/")
		}
	}
	for _, dir := range dirs {
		files, err := f.weightFiles(ctx, dir)
		if err != nil {
			return nil, err
		}
		if err := f.Fetch(ctx, files...); err != nil {
			return nil, err
		}
		ck.files = append(ck.files, files...)
		for _, file := range files {
			if err := ck.readHeader(dir, file); err != nil {
				return nil, f.fault(file, err)
			}
		}
	}
	return ck, nil
}

// ReadSettings is [Folder.Read] without the weights.
func (f *Folder) ReadSettings(ctx context.Context) (*Checkpoint, error) {
	if !f.Has(ConfigFile) && f.hasGGUF() {
		return nil, refuseGGUF(f.Name)
	} else if !f.Has(ConfigFile) {
		return nil, fmt.Errorf("%s is not a model in transformers' form: %s: %w", f.Name, ConfigFile, fs.ErrNotExist)
	}
	text, err := f.readText(ctx, ConfigFile)
	if err != nil {
		return nil, err
	}
	ck := &Checkpoint{folder: f, configText: text, tensors: map[string]stored{}}
	ck.Config, err = ParseConfig(text)
	if err != nil {
		return nil, f.fault(ConfigFile, err)
	}
	if q := ck.Config.Quantization; q != nil {
		ck.bits = q.Bits
	}
	ck.Sentence, err = f.readSentence(ctx, ck.Config)
	if err == nil && ck.Generates() {
		ck.Generation, err = f.readGeneration(ctx, ck.Config)
	}
	return ck, err
}

// Generates reports whether the model is a decoder that is meant for text, and not for embeddings.
func (ck *Checkpoint) Generates() bool { return ck.Config.Decoder() && ck.Sentence.Pooling == nil }

// weightFiles returns the one file of weights in a folder, or its shards.
func (f *Folder) weightFiles(ctx context.Context, dir string) ([]string, error) {
	whole, indexFile := dir+WeightsFile, dir+"model.safetensors.index.json"
	switch {
	case f.Has(whole):
		return []string{whole}, nil
	case f.Has(indexFile):
	case f.Has(dir+"pytorch_model.bin") || f.Has(dir+"pytorch_model.bin.index.json"):
		return nil, lacks("%s has its weights only as pickles (pytorch_model.bin), which can run code, so kiln does "+
			"not read them. If you trust them, load the model in Python and call save_pretrained, which writes "+
			"model.safetensors; or name a revision that has that file", path.Join(f.Name, dir))
	case f.hasGGUF():
		return nil, refuseGGUF(f.Name)
	default:
		return nil, f.fault(whole, fs.ErrNotExist)
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	if err := f.readJSON(ctx, indexFile, &index); err != nil {
		return nil, err
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Files)))
	for i, shard := range shards {
		shards[i] = dir + shard
		if !fs.ValidPath(shards[i]) || !f.Has(shards[i]) {
			return nil, f.fault(indexFile, fmt.Errorf("it lists the shard %s: %w", shard, fs.ErrNotExist))
		}
	}
	return shards, nil
}

func (ck *Checkpoint) readHeader(dir, file string) error {
	r, err := ck.folder.FS.Open(file)
	if err != nil {
		return err
	}
	defer r.Close()
	header, err := safetensors.NewReader(r)
	if err != nil {
		return err
	}
	for _, t := range header.Tensors {
		if other, twice := ck.tensors[dir+t.Name]; twice {
			return fmt.Errorf("%s is in %s too", t.Name, other.file)
		}
		ck.tensors[dir+t.Name] = stored{file, t.Name, t.DType, append(t.Shape, 0)[0]}
		if weight, ok := strings.CutSuffix(t.Name, ".codes_v1"); ok {
			ck.tensors[dir+weight] = ck.tensors[dir+t.Name]
		}
	}
	return nil
}

// holder returns the folder that has a file of weights.
func (ck *Checkpoint) holder(file string) *Folder {
	if file == AdapterFile && ck.Adapted() {
		return ck.adapterFolder
	}
	return ck.folder
}

func (ck *Checkpoint) has(name string) bool { return ck.tensors[name].file != "" }

// Type returns the type that a weight has in the files, if that is of 16 bits, and otherwise Float32.
func (ck *Checkpoint) Type(name string) kiln.DType {
	switch ck.tensors[name].dtype {
	case "BF16":
		return kiln.BFloat16
	case "F16":
		return kiln.Float16
	}
	return kiln.Float32
}

// Load sets variables of a [Model] from the files, one file at a time. It first checks that none is missing.
// Weights that are no variable's, such as those of another head, are passed over.
func (ck *Checkpoint) Load(ctx context.Context, eng *kiln.Engine, vars *kiln.VarSet) error {
	if err := vars.Err(); err != nil {
		return fmt.Errorf("%s: %w", ck.folder.Name, err)
	}
	var missing []string
	byFile := map[string]map[string]*kiln.Var{}
	for name, v := range vars.All() {
		t := ck.tensors[name]
		if t.file == "" {
			missing = append(missing, name)
		} else if byFile[t.file] == nil {
			byFile[t.file] = map[string]*kiln.Var{t.name: v}
		} else {
			byFile[t.file][t.name] = v
		}
	}
	const listed = 8
	if len(missing) > listed {
		missing = append(missing[:listed], fmt.Sprintf("and %d more", len(missing)-listed))
	}
	if missing != nil {
		return fmt.Errorf("%s lacks weights that its %s calls for: %s",
			ck.folder.Name, ConfigFile, strings.Join(missing, ", "))
	}
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		load := func(r io.Reader) error { return eng.Load(r, kiln.Vars(byFile[file]), kiln.AllowExtra()) }
		if err := ck.readWeights(ctx, file, load); err != nil {
			return errors.Join(err, eng.Release(vars))
		}
	}
	return nil
}

// untilDone returns a reader that fails once the context has ended.
func untilDone(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return r.Read(p)
	})
}

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
