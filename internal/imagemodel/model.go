package imagemodel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/textmodel"
)

const (
	configFile    = "config.json"
	processorFile = "preprocessor_config.json"
	weightsFile   = "model.safetensors"

	maxSettings = 32 << 20
)

// Model is a pretrained classifier's files, and what they say.
type Model struct {
	Name         string // of its architecture
	Architecture Architecture
	Shape        imagefile.Shape
	// Mean and Deviation are each channel's, on the scale from 0 to 1.
	Mean, Deviation []float64
	// Classes all differ. Where the files name none, they are numbers. There are none if NoClasses says why.
	Classes   []string
	NoClasses error

	folder   *textmodel.Folder
	head     string          // how the names of the head's tensors start
	prefix   string          // how the others may start
	renames  func() []string // from timm's names to the file's, or nil
	tensors  map[string]bool // the names in the file
	headSize *int            // the number of classes, if the settings give it
}

// marks are the keys of a config.json that tell what it is for.
type marks struct {
	Architecture string          // timm's
	Timm         json.RawMessage `json:"pretrained_cfg"`
	Type         string          `json:"model_type"`
	Channels     json.RawMessage `json:"num_channels"`
	Size         json.RawMessage `json:"image_size"`
	Features     json.RawMessage `json:"num_features"`
	Vocabulary   json.RawMessage `json:"vocab_size"`
}

func marksOf(config []byte) (k marks) {
	_ = json.Unmarshal(config, &k) // a damaged file is reported when it is read in full
	return k
}

func (k marks) ofTimm() bool { return k.Architecture != "" && (k.Timm != nil || k.Features != nil) }

func (k marks) ofImages() bool {
	return k.ofTimm() || k.Type == "resnet" || k.Type == "vit" ||
		k.Type != "" && k.Vocabulary == nil && (k.Channels != nil || k.Size != nil)
}

// IsModel reports whether a path is a folder whose config.json is of an image model, supported or not.
func IsModel(dir string) bool {
	config, _ := readText(context.Background(), &textmodel.Folder{FS: os.DirFS(dir)}, configFile)
	return marksOf(config).ofImages()
}

// IsOnHub is [IsModel] for a name on the hub. It downloads only config.json.
func IsOnHub(ctx context.Context, name string) (bool, error) {
	folder, err := textmodel.Find(ctx, name, slog.New(slog.DiscardHandler))
	if err != nil || !folder.Has(configFile) {
		return false, err
	}
	config, err := readText(ctx, folder, configFile)
	return marksOf(config).ofImages(), err
}

func readText(ctx context.Context, folder *textmodel.Folder, file string) ([]byte, error) {
	if err := folder.Fetch(ctx, file); err != nil {
		return nil, err
	}
	r, err := folder.FS.Open(file)
	if err != nil {
		return nil, fault(folder, file, err)
	}
	defer r.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSettings+1))
	if len(text) > maxSettings {
		err = fmt.Errorf("it is larger than %d MiB", maxSettings>>20)
	}
	return text, fault(folder, file, err)
}

// fault says which file an error is about, if there is one.
func fault(folder *textmodel.Folder, file string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("%s: %w", path.Join(folder.Name, file), err)
}

// Open reads the model in a folder, or of a name on the hub. It refuses a variant that it lacks before it downloads
// the weights, unless only those show it.
func Open(ctx context.Context, network string, log *slog.Logger) (*Model, error) {
	folder, err := textmodel.Find(ctx, network, log)
	if err != nil {
		return nil, err
	}
	m := &Model{folder: folder}
	if err := m.readSettings(ctx); err != nil {
		return nil, err
	}
	if !folder.Has(weightsFile) {
		return nil, fmt.Errorf("%s has no %s; weights in shards or in PyTorch's pickles are not supported",
			network, weightsFile)
	}
	if err := folder.Fetch(ctx, weightsFile); err != nil {
		return nil, err
	}
	return m, fault(folder, weightsFile, m.readHeader())
}

func (m *Model) readSettings(ctx context.Context) error {
	config, err := readText(ctx, m.folder, configFile)
	if err != nil {
		return err
	}
	if marksOf(config).ofTimm() {
		if err := m.readTimm(config); err != nil {
			return fault(m.folder, configFile, err)
		}
		return fault(m.folder, configFile, m.check())
	}
	if err := m.readTransformers(config); err != nil {
		return fault(m.folder, configFile, err)
	}
	processor, err := readText(ctx, m.folder, processorFile)
	if err != nil {
		return err
	}
	if err := m.readProcessor(processor); err != nil {
		return fault(m.folder, processorFile, err)
	}
	return fault(m.folder, "", m.check())
}

// check refuses settings that do not fit together, and gives each channel a mean and a deviation.
func (m *Model) check() error {
	if err := m.Shape.Check(); err != nil {
		return err
	}
	for _, values := range []*[]float64{&m.Mean, &m.Deviation} {
		if len(*values) == 1 {
			*values = slices.Repeat(*values, m.Shape.Channels)
		}
	}
	if len(m.Mean) != m.Shape.Channels || len(m.Deviation) != m.Shape.Channels || slices.Min(m.Deviation) <= 0 {
		return fmt.Errorf("it needs a mean and a positive deviation for each of %d channels", m.Shape.Channels)
	}
	return m.Architecture.Check(m.Shape)
}
