package tokenizer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	tokenizerFile  = "tokenizer.json"
	configFile     = "tokenizer_config.json"
	specialsFile   = "special_tokens_map.json"
	chatFile       = "chat_template.jinja"
	vocabularyFile = "vocab.txt"
	addedFile      = "added_tokens.json"

	maxFile = 256 << 20
)

// Files returns the files that [Load] reads, of those for which has reports that a folder holds them. They are the
// ones to download, embed or copy.
func Files(has func(name string) bool) []string {
	names := []string{tokenizerFile, configFile, specialsFile, chatFile}
	if !has(tokenizerFile) {
		names = append(names, vocabularyFile, addedFile)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !has(name) })
}

// Load reads the tokenizer at the top of a file system, such as os.DirFS(folder) or a part of an embed.FS.
// It needs tokenizer.json or, for a BERT, vocab.txt. It also reads tokenizer_config.json, special_tokens_map.json and
// chat_template.jinja if they are there.
//
// An error names the file and the place in it. With no tokenizer there, it is [fs.ErrNotExist]; for a setting that
// this package lacks, it is [errors.ErrUnsupported].
func Load(folder fs.FS) (*Tokenizer, error) {
	c, err := readConfig(folder)
	if err != nil {
		return nil, err
	}
	source, d := tokenizerFile, new(definition)
	err = readJSON(folder, tokenizerFile, d)
	if errors.Is(err, fs.ErrNotExist) {
		source = vocabularyFile
		d, err = readBERT(folder, c)
	}
	if err != nil {
		return nil, err
	}
	t, err := d.build(c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	t.chat, err = findChatTemplate(folder, c)
	if err != nil {
		return nil, err
	}
	return t, nil
}

// A definition is tokenizer.json.
type definition struct {
	Version       string         `json:"version"`
	Added         []addedToken   `json:"added_tokens"`
	Normalizer    jsontext.Value `json:"normalizer"`
	PreTokenizer  jsontext.Value `json:"pre_tokenizer"`
	PostProcessor jsontext.Value `json:"post_processor"`
	Decoder       jsontext.Value `json:"decoder"`
	Model         struct {
		Vocab  *vocabulary               `json:"vocab"`
		Merges *mergeList                `json:"merges"`
		Rest   map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // It does not know this option yet.
	} `json:"model"`

	// These two record the last call before the file was saved. As in transformers, lengths are each caller's choice.
	Padding    jsontext.Value `json:"padding"`
	Truncation struct {
		Direction string `json:"direction"`
	} `json:"truncation"`

	Rest map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // It does not know this option yet.
}

func (d *definition) build(c *config) (*Tokenizer, error) {
	if d.Version != "" && d.Version != "1.0" {
		return nil, fmt.Errorf("version %q is %w", d.Version, errUnsupported)
	}
	if d.Model.Vocab == nil {
		return nil, errors.New(`it has no "model" with a "vocab"`)
	}
	t := &Tokenizer{
		vocab:  d.Model.Vocab,
		roles:  map[string]string{},
		limit:  c.limit(),
		cutEnd: !strings.EqualFold(cmp.Or(c.TruncationSide, d.Truncation.Direction), "left"),
	}
	for role, token := range c.roles {
		t.roles[role] = token.Content
	}
	for _, read := range []func() error{
		(&step{place: "at the top", settings: d.Rest}).done,
		func() error { return t.readModel(d, c) },
		func() error { return t.readNormalizers(d.Normalizer, c) },
		func() error { return t.readPreTokenizers(d.PreTokenizer, c) },
		func() error { return t.addTokens(c.withAdded(d.Added), !c.SplitSpecial) },
		func() error { return t.readTemplates(d.PostProcessor) },
		func() error { return t.readDecoders(d.Decoder) },
	} {
		if err := read(); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (t *Tokenizer) readModel(d *definition, c *config) error {
	s := newStep("model", d.Model.Rest)
	switch { // Early files do not give the type.
	case s.kind != "":
	case d.Model.Merges != nil:
		s.kind = "BPE"
	case t.vocab.scores != nil:
		s.kind = "Unigram"
	case s.settings["max_input_chars_per_word"] != nil:
		s.kind = "WordPiece"
	}
	switch s.kind {
	case "BPE":
		if d.Model.Merges == nil {
			return errors.New(`model "BPE": "merges" is missing`)
		}
		t.model = newBPE(s, t.vocab, d.Model.Merges)
	case "WordPiece":
		t.model = newWordPiece(s, t.vocab)
	case "Unigram":
		if c.Class == "PreTrainedTokenizerFast" || c.Class == "TokenizersBackend" { // Other classes read it in Python.
			roundAsRust(t.vocab.scores)
		}
		t.model = newUnigram(s, t.vocab)
	default:
		s.unsupported()
	}
	return s.done()
}

// readText returns a file as UTF-8, with no byte order mark.
func readText(folder fs.FS, name string) ([]byte, error) {
	f, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxFile {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFile>>20)
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	_, err = text.ReadFrom(transform.NewReader(io.LimitReader(f, maxFile), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if bytes.HasPrefix(text.Bytes(), []byte("version https://git-lfs")) {
		return nil, fmt.Errorf("%s is only a pointer to the file: run \"git lfs pull\" in its folder", name)
	}
	return text.Bytes(), nil
}

func readJSON(folder fs.FS, name string, into any) error {
	text, err := readText(folder, name)
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, into, jsontext.AllowDuplicateNames(true))
	if err == nil {
		return nil
	}
	line := func(offset int64) int { return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n")) }
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if ok {
		return fmt.Errorf("%s:%d: not JSON: %w", name, line(syntax.ByteOffset), syntax.Err)
	}
	meaning, ok := errors.AsType[*json.SemanticError](err)
	if ok {
		cause := cmp.Or(meaning.Err, errors.New("the value is of the wrong kind"))
		return fmt.Errorf("%s:%d: at %.80q: %w", name, line(meaning.ByteOffset), meaning.JSONPointer, cause)
	}
	return fmt.Errorf("%s: %w", name, err)
}
