package textmodel

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln/internal/hub"
	"github.com/kiln/kiln/tokenizer"
)

// Folder is a model's files. Those of a model on the hub are downloaded when they are first needed.
type Folder struct {
	Name string // as the user gave it, for messages
	FS   fs.FS

	snapshot *hub.Snapshot
	log      *slog.Logger // nil unless it is from Find
	base     *Folder      // of an adapter, once it is found
}

// Find returns the folder at a path that exists, or else that of the hub's owner/name[@revision], which it announces.
func Find(ctx context.Context, network string, log *slog.Logger) (*Folder, error) {
	name, remote, err := hub.Resolve(network)
	if err != nil {
		return nil, err
	}
	if !remote {
		if info, err := os.Stat(network); err == nil && !info.IsDir() && IsGGUF(network) {
			return nil, refuseGGUF(network)
		} else if err == nil && !info.IsDir() {
			return nil, fmt.Errorf("%s is a file: name the model's folder, which has %s", network, ConfigFile)
		}
		return &Folder{Name: network, FS: os.DirFS(network), log: log}, nil
	}
	client, err := hub.FromEnv()
	if err != nil {
		return nil, err
	}
	client.Progress = logProgress(log)
	snapshot, err := client.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	log.Info(fmt.Sprintf("model %s, from Hugging Face's hub at commit %.12s", name, snapshot.Commit))
	if snapshot.Stale != nil {
		log.Warn(fmt.Sprintf("that is the cached copy, since the hub could not be asked: %v", snapshot.Stale))
	}
	return &Folder{Name: network, FS: os.DirFS(snapshot.Dir), snapshot: snapshot, log: log}, nil
}

// origin returns a name and a revision, or nil, by which the folder can be found again from anywhere.
func (f *Folder) origin() (string, *string, error) {
	if f.snapshot != nil {
		repo, _, _ := strings.Cut(f.Name, "@")
		return repo, &f.snapshot.Commit, nil
	}
	dir, err := filepath.Abs(f.Name)
	return dir, nil, err
}

// IsModel reports whether a path is a folder with an adapter, or with GGUF files, or whose config.json, sound or
// not, is transformers'.
func IsModel(dir string) bool {
	f := &Folder{FS: os.DirFS(dir)}
	text, _ := f.readText(context.Background(), ConfigFile)
	_, err := fs.Stat(f.FS, AdapterConfigFile)
	return bytes.Contains(text, []byte("model_type")) || err == nil || len(text) == 0 && f.hasGGUF()
}

// IsGGUF reports whether a file is named as llama.cpp's models are.
func IsGGUF(file string) bool { return strings.EqualFold(path.Ext(file), ".gguf") }

func (f *Folder) hasGGUF() bool {
	files, _ := fs.Glob(f.FS, "*")
	if f.snapshot != nil {
		files = f.snapshot.Files()
	}
	return slices.ContainsFunc(files, IsGGUF)
}

func refuseGGUF(name string) error {
	return lacks("%s is in GGUF, which kiln does not read: name the model that it was made from, which has %s, and "+
		"give --quantize int8 or int4", name, WeightsFile)
}

// logProgress reports the start and the end of each large download, and how far it is every few seconds.
func logProgress(log *slog.Logger) func(hub.Progress) {
	const large, interval = 1 << 20, 3 * time.Second
	logged := map[string]time.Time{}
	return func(p hub.Progress) {
		if p.Size < large && !p.Waiting || p.Done != p.Size && time.Since(logged[p.File]) < interval {
			return
		}
		logged[p.File] = time.Now()
		if p.Waiting {
			log.Info("waiting for another process that is downloading " + p.File)
			return
		}
		log.Info(fmt.Sprintf("downloading %s: %d%% of %.0f MB", p.File, 100*p.Done/p.Size, float64(p.Size)/1e6))
	}
}

// Has reports whether the model has a file, downloaded or not. A link that leads nowhere counts, and fails when read.
func (f *Folder) Has(file string) bool {
	if f.snapshot != nil {
		return f.snapshot.Has(file)
	}
	_, err := fs.Lstat(f.FS, file)
	return !errors.Is(err, fs.ErrNotExist)
}

// Fetch sees to it that files can be read from f.FS.
func (f *Folder) Fetch(ctx context.Context, files ...string) error {
	if f.snapshot == nil {
		return nil
	}
	return f.snapshot.Fetch(ctx, files...)
}

const tokenizerFile = "tokenizer.json"

func (f *Folder) hasTokenizer() bool { return f.Has(tokenizerFile) }

// Tokenizer reads the model's tokenizer. An adapter that has none takes its base's.
func (f *Folder) Tokenizer(ctx context.Context) (_ *tokenizer.Tokenizer, err error) {
	if f.Has(AdapterConfigFile) && !f.hasTokenizer() {
		_, f, err = f.openBase(ctx)
		if err != nil {
			return nil, err
		}
	}
	if err := f.Fetch(ctx, tokenizer.Files(f.Has)...); err != nil {
		return nil, err
	}
	t, err := tokenizer.Load(f.FS)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return t, nil
}

// fault says which file an error is about.
func (f *Folder) fault(file string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("%s: %w", path.Join(f.Name, file), err)
}

// maxSettings is the size of the largest file of settings, or index of shards.
const maxSettings = 32 << 20

func (f *Folder) readText(ctx context.Context, file string) ([]byte, error) {
	if err := f.Fetch(ctx, file); err != nil {
		return nil, err
	}
	r, err := f.FS.Open(file)
	if err != nil {
		return nil, f.fault(file, err)
	}
	defer r.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSettings+1))
	if len(text) > maxSettings {
		err = fmt.Errorf("it is larger than %d MiB", maxSettings>>20)
	}
	if err != nil {
		return nil, f.fault(file, err)
	}
	return text, nil
}

// readOptional decodes a file of JSON, if the model has it.
func (f *Folder) readOptional(ctx context.Context, file string, into ...any) error {
	if !f.Has(file) {
		return nil
	}
	return f.readJSON(ctx, file, into...)
}

func (f *Folder) readJSON(ctx context.Context, file string, into ...any) error {
	text, err := f.readText(ctx, file)
	if err != nil {
		return err
	}
	if err := decode(text, into...); err != nil {
		return f.fault(file, err)
	}
	return nil
}

// decode is json.Unmarshal, with errors in the file's terms.
func decode(text []byte, into ...any) error {
	for _, target := range into {
		err := json.Unmarshal(text, target)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return fmt.Errorf("at byte %d: %w", syntax.Offset, err)
		} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return fmt.Errorf("%s cannot be the %s that it is", wrong.Field, wrong.Value)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// unsupported is a setting that would change the results, and that this package lacks.
type unsupported struct{ error }

func (unsupported) Is(target error) bool { return target == errors.ErrUnsupported }

func lacks(format string, args ...any) error { return unsupported{fmt.Errorf(format, args...)} }

// OneOrMany is a JSON value, or an array of them.
type OneOrMany[T any] []T

// UnmarshalJSON implements [json.Unmarshaler].
func (l *OneOrMany[T]) UnmarshalJSON(text []byte) error {
	if text[0] != '[' && string(text) != "null" {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]T)(l))
}

// ReadText returns a file of settings as UTF-8, which it downloads if need be.
func (f *Folder) ReadText(ctx context.Context, file string) ([]byte, error) {
	return f.readText(ctx, file)
}

// ReadJSON decodes such a file.
func (f *Folder) ReadJSON(ctx context.Context, file string, into any) error {
	return f.readJSON(ctx, file, into)
}

// Fault says which file an error is about.
func (f *Folder) Fault(file string, err error) error { return f.fault(file, err) }
