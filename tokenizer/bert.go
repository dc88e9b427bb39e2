package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const saveAsJSON = "in Python, AutoTokenizer.from_pretrained(name).save_pretrained(folder) writes one"

// The classes of transformers that read vocab.txt as BERT does. The first models name none.
var bertClasses = []string{"", "BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"}

// readBERT returns the definition that a vocab.txt stands for. Many BERT models were saved with no tokenizer.json.
func readBERT(folder fs.FS, c *config) (*definition, error) {
	text, err := readText(folder, vocabularyFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; %s", tokenizerFile, fs.ErrNotExist, saveAsJSON)
	}
	if err != nil {
		return nil, err
	}
	if !slices.Contains(bertClasses, strings.TrimSuffix(c.Class, "Fast")) {
		return nil, fmt.Errorf("%s: without a %s, the tokenizer_class %q is %w; %s",
			configFile, tokenizerFile, c.Class, errUnsupported, saveAsJSON)
	}
	vocab := &vocabulary{ids: map[string]int32{}}
	for line := range strings.Lines(string(text)) {
		token, id := strings.TrimRight(line, " \t\r\n"), len(vocab.tokens)
		if err := errors.Join(checkText(token), vocab.place(token, int32(id), id)); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", vocabularyFile, id+1, err)
		}
		vocab.ids[token] = int32(id)
	}
	for _, role := range []string{"unk", "sep", "pad", "cls", "mask"} {
		if c.roles[role+"_token"].Content == "" {
			c.roles[role+"_token"] = addedToken{ID: absent, Content: "[" + strings.ToUpper(role) + "]", Special: true}
		}
	}
	marker := func(role string) []any { return []any{c.roles[role].Content, vocab.lookup(c.roles[role].Content)} }
	for _, role := range []string{"cls_token", "sep_token"} {
		if vocab.lookup(c.roles[role].Content) == absent {
			return nil, fmt.Errorf("%s lacks its %s, %q", vocabularyFile, role, c.roles[role].Content)
		}
	}

	template := map[string]any{"type": "BertProcessing", "cls": marker("cls_token"), "sep": marker("sep_token")}
	d := &definition{
		Normalizer:    toJSON(map[string]any{"type": "BertNormalizer"}),
		PreTokenizer:  toJSON(map[string]any{"type": "BertPreTokenizer"}),
		PostProcessor: toJSON(template),
		Decoder:       toJSON(map[string]any{"type": "WordPiece"}),
	}
	d.Model.Vocab = vocab
	d.Model.Rest = map[string]jsontext.Value{
		"type": toJSON("WordPiece"), "unk_token": toJSON(c.roles["unk_token"].Content),
	}

	var added map[string]int32
	if err := unlessMissing(readJSON(folder, addedFile, &added)); err != nil {
		return nil, err
	}
	isSpecial := map[string]bool{}
	for _, token := range slices.AppendSeq(slices.Clone(c.extra), maps.Values(c.roles)) {
		isSpecial[token.Content] = true
	}
	for _, content := range slices.Sorted(maps.Keys(added)) {
		token := addedToken{ID: added[content], Content: content, Special: isSpecial[content]}
		token.Normalized = !token.Special
		d.Added = append(d.Added, token)
	}
	return d, nil
}

// toJSON is for values that came from JSON, and so cannot fail to go back.
func toJSON(value any) jsontext.Value {
	raw, _ := json.Marshal(value)
	return raw
}
