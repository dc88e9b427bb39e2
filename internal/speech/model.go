// Package speech is the models that recognise speech: their files, their losses, and transcribing with them.
package speech

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/train"
)

// Model is a network and its files. An engine holds its weights.
type Model struct {
	Network
	Type string // as config.json has it
	// Files are those that belong beside the weights, by name. One that is nil must not be there.
	Files map[string][]byte

	folder  *textmodel.Folder // nil for a new model
	linears linears           // that can be quantized

	quantized map[*kiln.Var]*quantizedLayer // by their weights of floats
}

// Network is what differs between the families of models.
type Network interface {
	Vars() *kiln.VarSet
	// Rate returns the samples that it takes for a second.
	Rate() int
	// Labels returns what to train on for a transcript of so many samples, or why the two cannot be trained on.
	Labels(text string, samples int) ([]int32, error)
	// Loss takes samples [N, S], their lengths [N], labels [N, L] and their lengths [N]. S is a multiple of Stride, and
	// rows are padded with zeros. A row of no samples counts for nothing.
	Loss(m *train.Meter, in ...kiln.Tensor) kiln.Tensor
	// Stride returns the samples from one of its frames to the next.
	Stride() int
	Recipe() Recipe
	// Recognizer transcribes with the weights that an engine has at the time.
	Recognizer(eng *kiln.Engine, opts ...kiln.CompileOption) Recognizer
}

// Recipe is how a network is best trained, by AdamW.
type Recipe struct {
	Epochs       int
	LeastSteps   int     // which little data takes more epochs for
	BatchSeconds float64 // of audio
	EvenCost     bool    // an utterance costs the same whatever its length, so one bucket will do
	Rate, Decay  float64
	Trained      *kiln.VarSet
}

// families read a model's settings, by its model_type.
var families = map[string]func(ctx context.Context, m *Model) (Network, error){
	conformerType: readConformer, "wav2vec2": readWav2vec2, "whisper": readWhisper,
}

func typeIn(config []byte) string {
	var c struct {
		Type string `json:"model_type"`
	}
	_ = json.Unmarshal(config, &c) // a damaged file is reported when it is read in full
	return c.Type
}

// IsModel reports whether a path is a folder whose config.json is of a model of speech.
func IsModel(dir string) bool {
	config, _ := (&textmodel.Folder{FS: os.DirFS(dir)}).ReadText(context.Background(), textmodel.ConfigFile)
	return families[typeIn(config)] != nil
}

// IsOnHub is [IsModel] for a name on the hub. It downloads only config.json.
func IsOnHub(ctx context.Context, name string) (bool, error) {
	folder, err := textmodel.Find(ctx, name, slog.New(slog.DiscardHandler))
	if err != nil || !folder.Has(textmodel.ConfigFile) {
		return false, err
	}
	config, err := folder.ReadText(ctx, textmodel.ConfigFile)
	return families[typeIn(config)] != nil, err
}

// Open reads the settings of the model in a folder, or of a name on the hub.
func Open(ctx context.Context, network string, log *slog.Logger) (*Model, error) {
	folder, err := textmodel.Find(ctx, network, log)
	if err != nil {
		return nil, err
	}
	return open(ctx, folder)
}

func open(ctx context.Context, folder *textmodel.Folder) (*Model, error) {
	m := &Model{Files: map[string][]byte{}, folder: folder}
	if !folder.Has(textmodel.ConfigFile) {
		return nil, fmt.Errorf("%s is not a model of speech: it has no %s", folder.Name, textmodel.ConfigFile)
	}
	if err := m.readJSON(ctx, textmodel.ConfigFile, new(struct{})); err != nil {
		return nil, err
	}
	m.Type = typeIn(m.Files[textmodel.ConfigFile])
	read := families[m.Type]
	if read == nil {
		return nil, fmt.Errorf("%s is of the type %q, and the models of speech that kiln has are %q",
			folder.Name, m.Type, slices.Sorted(maps.Keys(families)))
	}
	var err error
	m.Network, err = read(ctx, m)
	return m, err
}

// readJSON decodes a file, and keeps it among the model's.
func (m *Model) readJSON(ctx context.Context, file string, into any) (err error) {
	m.Files[file], err = m.folder.ReadText(ctx, file)
	if err != nil {
		return err
	}
	return m.folder.ReadJSON(ctx, file, into)
}

// readOptional is readJSON for a file that the model may lack.
func (m *Model) readOptional(ctx context.Context, file string, into any) error {
	if !m.folder.Has(file) {
		m.Files[file] = nil
		return nil
	}
	return m.readJSON(ctx, file, into)
}

// Load puts the weights on an engine. A new model has none, and starts from random ones.
func (m *Model) Load(ctx context.Context, eng *kiln.Engine) error {
	if m.folder == nil {
		return nil
	}
	stored := map[string]bool{}
	err := m.readWeights(ctx, func(r io.Reader) error {
		header, err := safetensors.NewReader(r)
		for i := 0; err == nil && i < len(header.Tensors); i++ {
			stored[header.Tensors[i].Name] = true
		}
		return err
	})
	if err != nil {
		return err
	}
	// Later versions of PyTorch have other names for the parts of a normalised weight.
	later := strings.NewReplacer("weight_g", "parametrizations.weight.original0",
		"weight_v", "parametrizations.weight.original1")
	named, matrices := map[string]*kiln.Var{}, map[string]*nn.QuantizedWeight{}
	for name, v := range m.Vars().All() {
		if stored[later.Replace(name)] {
			name = later.Replace(name)
		}
		// A matrix that the file lacks stays among the floats, to be reported with them.
		if l := m.quantized[v]; l != nil && stored[name] {
			l.Weight, l.Quantized = nil, nn.NewQuantizedWeight(l.Out, l.In, l.bits)
			matrices[name] = l.Quantized
		} else {
			named[name] = v
		}
	}
	err = m.readWeights(ctx, func(r io.Reader) error { return eng.Load(r, kiln.Vars(named), kiln.AllowExtra()) })
	if err != nil || len(matrices) == 0 {
		return err
	}
	return m.readWeights(ctx, func(r io.Reader) error { return textmodel.QuantizeFile(eng, r, matrices) })
}

// quantizedLayer is one whose weight is to be rounded to some bits.
type quantizedLayer struct {
	*textmodel.Linear
	bits int
}

// Quantize has [Model.Load] round the matrices to 8 or 4 bits as it reads them. Whisper's table of tokens has 8.
func (m *Model) Quantize(bits int) error {
	if len(m.linears) == 0 {
		return fmt.Errorf("a model of the type %s cannot be quantized", m.Type)
	}
	m.quantized = map[*kiln.Var]*quantizedLayer{}
	for _, l := range m.linears {
		m.quantized[l.Weight] = &quantizedLayer{l, bits}
	}
	if w, isWhisper := m.Network.(*Whisper); isWhisper {
		m.quantized[w.net.Decoder.EmbedTokens.Weight].bits = 8
	}
	return nil
}

func (m *Model) readWeights(ctx context.Context, read func(io.Reader) error) error {
	if !m.folder.Has(textmodel.WeightsFile) {
		return fmt.Errorf("%s has no %s; weights in shards or in PyTorch's pickles are not supported",
			m.folder.Name, textmodel.WeightsFile)
	}
	if err := m.folder.Fetch(ctx, textmodel.WeightsFile); err != nil {
		return err
	}
	file, err := m.folder.FS.Open(textmodel.WeightsFile)
	if err == nil {
		defer file.Close()
		err = read(file)
	}
	if err != nil {
		return m.folder.Fault(textmodel.WeightsFile, err)
	}
	return nil
}

// Digest covers the settings, and any weights.
func (m *Model) Digest(ctx context.Context) (string, error) {
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(m.Files)
	if err == nil && m.folder != nil {
		err = m.readWeights(ctx, func(r io.Reader) error {
			_, err := io.Copy(hash, r)
			return err
		})
	}
	return checkpoint.Digest(hash), err
}

// Size returns the number of parameters.
func (m *Model) Size() (total int) {
	for _, v := range m.Vars().Params().All() {
		size := 1
		for _, length := range v.Shape() {
			size *= length
		}
		total += size
	}
	return total
}

// setting is a number of a config.json, which must be from 1 to most.
type setting struct {
	name        string
	value, most int
}

// The most that settings may be.
const (
	maxDepth      = 1024
	maxWidth      = 1 << 16
	maxVocabulary = 1 << 20
)

func checkSettings(settings ...setting) error {
	for _, s := range settings {
		if s.value < 1 || s.value > s.most {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", s.name, s.value, s.most)
		}
	}
	return nil
}
