package textmodel

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tokenizer"
)

// WeightsFile holds all of a model's weights, unless they are in shards.
const WeightsFile = "model.safetensors"

// sentenceFiles are sentence-transformers' own, besides its modules' folders.
var sentenceFiles = []string{modulesFile, "sentence_bert_config.json", "config_sentence_transformers.json"}

// root returns what the names of the body's weights start with in the files.
func (ck *Checkpoint) root() string {
	if ck.has(ck.Config.family.names.tokens + ".weight") {
		return ""
	}
	return ck.Config.family.root
}

// under returns the name that a weight has when the body's start with root.
func (ck *Checkpoint) under(root, name string) string {
	name = strings.TrimPrefix(name, ck.Config.family.root)
	first, _, _ := strings.Cut(name, ".")
	if slices.Contains([]string{"classifier", "pre_classifier", "lm_head"}, first) || strings.Contains(name, "/") {
		return name
	}
	return root + name
}

// InHead reports whether a variable is of a classifier's head.
func (ck *Checkpoint) InHead(name string) bool {
	return ck.Config.Labels != nil && (strings.Contains(name, "classifier.") || strings.Contains(name, "pooler."))
}

// MaxLabels is the most that a new head has.
const MaxLabels = 1 << 16

// SetHead makes an encoder a classifier of some labels or, with none, leaves it only to embed. Unless its head has
// those labels already, [Checkpoint.Stored] leaves the head's output to its first values.
func (ck *Checkpoint) SetHead(labels []string) error {
	if slices.Equal(labels, ck.Config.Labels) && !ck.Config.scoresApart() {
		return nil
	}
	names, numbers := map[string]string{}, map[string]int{}
	for i, label := range labels {
		names[strconv.Itoa(i)], numbers[label] = label, i
	}
	class := map[string]string{
		"bert": "Bert", "distilbert": "DistilBert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta", "mpnet": "MPNet",
	}[ck.Config.Type]
	changes := map[string]any{"architectures": []string{class + "Model"}, "id2label": nil, "label2id": nil}
	if labels != nil {
		changes = map[string]any{
			"architectures": []string{class + "ForSequenceClassification"}, "id2label": names, "label2id": numbers,
		}
	}
	changes["problem_type"], changes["num_labels"] = nil, nil
	maps.DeleteFunc(ck.tensors, func(name string, _ stored) bool {
		return strings.HasPrefix(name, ck.Config.family.classifier[1]+".")
	})
	return ck.reconfigure(changed(ck.configText, changes))
}

// scoresApart reports whether a head's scores are not those of classes that exclude each other.
func (c *Config) scoresApart() bool {
	return c.Problem != "" && c.Problem != "single_label_classification"
}

// reconfigure replaces config.json. A classifier has no use for sentence-transformers' files.
func (ck *Checkpoint) reconfigure(text []byte) (err error) {
	ck.Config, err = ParseConfig(text)
	ck.configText = text
	if err == nil && ck.Config.Labels != nil {
		ck.Sentence = Sentence{Pooling: []string{"mean"}, Width: ck.Config.Width}
	}
	return err
}

// Rename gives the weights the names under which transformers saves a model with this one's head.
func (ck *Checkpoint) Rename() {
	c, root, renamed := ck.Config, "", map[string]stored{}
	if ck.Generates() || c.Labels != nil {
		root = c.family.root
	}
	newer := strings.NewReplacer(".gamma", ".weight", ".beta", ".bias")
	for name, t := range ck.tensors {
		renamed[ck.under(root, newer.Replace(name))] = t
	}
	if table := root + c.family.names.tokens + ".weight"; c.Tied {
		renamed[table] = cmp.Or(renamed[table], renamed["lm_head.weight"])
	}
	ck.tensors = renamed
}

// Stored returns those of a model's variables that come from the files: all but a new head or adapter.
func (ck *Checkpoint) Stored(m *Model) *kiln.VarSet {
	return kiln.Vars(m).Filter(func(name string, _ *kiln.Var) bool {
		return ck.has(name) || !ck.InHead(name) && !strings.Contains(name, ".lora_")
	})
}

// Weights returns the variables of [WeightsFile]. Those of sentence-transformers' modules have files of their own.
func (m *Model) Weights() *kiln.VarSet {
	return kiln.Vars(m).Filter(func(name string, _ *kiln.Var) bool { return !strings.Contains(name, "/") })
}

// Companions returns the files that go with a [WeightsFile] that is quantized or in float32, by their paths. One that
// is nil would change the model, and must not be there.
func (ck *Checkpoint) Companions(ctx context.Context, quantized bool) (map[string][]byte, error) {
	names := append(slices.Clone(ck.Sentence.files), "generation_config.json")
	files := map[string][]byte{}
	others := tokenizer.Files(func(name string) bool { return name != tokenizerFile })
	adapter := []string{AdapterConfigFile, AdapterFile, HeadFile, BaseFile}
	for _, name := range slices.Concat(others, sentenceFiles, adapter, []string{tokenizerFile}) {
		files[name] = nil
	}
	from := ck.folder
	if ck.Adapted() && ck.adapterFolder.hasTokenizer() {
		from = ck.adapterFolder
	}
	err := cmp.Or(ck.folder.copyTo(ctx, files, names), from.copyTo(ctx, files, tokenizer.Files(from.Has)))
	if err != nil {
		return nil, err
	}
	changes := map[string]any{"dtype": "float32", "torch_dtype": "float32"}
	if quantized {
		changes = map[string]any{"quantization_config": quantization{quantizationMethod, quantizationVersion, ck.bits}}
	}
	files[ConfigFile] = changed(ck.configText, changes)
	return files, nil
}

// copyTo reads those of some files that the folder has.
func (f *Folder) copyTo(ctx context.Context, files map[string][]byte, names []string) (err error) {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !f.Has(name) })
	if err := f.Fetch(ctx, names...); err != nil {
		return err
	}
	for _, name := range names {
		files[name], err = fs.ReadFile(f.FS, name)
		if err != nil {
			return f.fault(name, err)
		}
	}
	return nil
}

// WriteWeights writes the contents of the files that hold the weights, for a digest.
func (ck *Checkpoint) WriteWeights(w io.Writer) error {
	files := map[string]bool{}
	for _, t := range ck.tensors {
		files[t.file] = true
	}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		r, err := ck.holder(file).FS.Open(file)
		if err == nil {
			_, err = io.Copy(w, r)
			_ = r.Close() // it was only read
		}
		if err != nil {
			return ck.holder(file).fault(file, err)
		}
	}
	return nil
}

// changed returns a JSON object with some of its keys set, or with nil removed.
func changed(object []byte, changes map[string]any) []byte {
	var given map[string]json.RawMessage
	_ = json.Unmarshal(object, &given) // it has been parsed before
	for key, value := range changes {
		given[key] = indented(value)
		if value == nil {
			delete(given, key)
		}
	}
	return indented(given)
}

func indented(value any) []byte {
	text, _ := json.MarshalIndent(value, "", "  ") // of strings and numbers, which cannot fail
	return append(text, '\n')
}
