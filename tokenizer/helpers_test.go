package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/fstest"
)

type object = map[string]any

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, and should say %q", err, part)
		}
	}
}

func jsonText(tb testing.TB, value any) string {
	text, err := json.Marshal(value)
	check(tb, err)
	return string(text)
}

// folderOf makes a folder of names and contents in turn. Contents that are not a string are written as JSON.
func folderOf(tb testing.TB, files ...any) fstest.MapFS {
	folder := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		text, ok := files[i+1].(string)
		if !ok {
			text = jsonText(tb, files[i+1])
		}
		folder[files[i].(string)] = &fstest.MapFile{Data: []byte(text)}
	}
	return folder
}

func load(tb testing.TB, definition object, otherFiles ...any) *Tokenizer {
	tb.Helper()
	t, err := Load(folderOf(tb, append(otherFiles, tokenizerFile, definition)...))
	check(tb, err)
	return t
}

// spell writes tokens with a space between them.
func spell(t *Tokenizer, ids []int32) string {
	tokens := make([]string, len(ids))
	for i, id := range ids {
		tokens[i] = t.Token(id)
	}
	return strings.Join(tokens, " ")
}

func with(base, changes object) object {
	result := maps.Clone(base)
	maps.Copy(result, changes)
	return result
}

// typed makes a step of a type, and names and values in turn.
func typed(kind string, settings ...any) object {
	step := object{"type": kind}
	for i := 0; i < len(settings); i += 2 {
		step[settings[i].(string)] = settings[i+1]
	}
	return step
}

func sequence(members string, steps ...object) object { return typed("Sequence", members, steps) }

func splitStep(regex string, how behavior, invert bool) object {
	return typed("Split", "pattern", object{"Regex": regex}, "behavior", how, "invert", invert)
}

func byteLevelStep(regex bool) object {
	return typed("ByteLevel", "add_prefix_space", false, "trim_offsets", true, "use_regex", regex)
}

func metaspaceStep(prepend string, split bool) object {
	return typed("Metaspace", "replacement", "▁", "prepend_scheme", prepend, "split", split)
}

func addedAs(content string, id int, flags ...string) object {
	token := object{"id": id, "content": content,
		"single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": false}
	for _, flag := range flags {
		token[flag] = true
	}
	return token
}

func numbered(tokens []string) object {
	vocab := object{}
	for _, token := range tokens {
		if vocab[token] == nil {
			vocab[token] = len(vocab)
		}
	}
	return vocab
}

// bpeModel has the given tokens, and then those that its merges make.
func bpeModel(tokens []string, merges ...string) object {
	for _, merge := range merges {
		tokens = append(tokens, strings.Replace(merge, " ", "", 1))
	}
	return object{"type": "BPE", "vocab": numbered(tokens), "merges": append([]string{}, merges...)}
}

// verbatim is a tokenizer_config.json with which transformers takes tokenizer.json as it is.
var verbatim = object{"tokenizer_class": "PreTrainedTokenizerFast"}

var (
	bertNormalizer  = typed("BertNormalizer", "clean_text", true, "handle_chinese_chars", true, "lowercase", true)
	llamaNormalizer = sequence("normalizers",
		typed("Prepend", "prepend", "▁"), typed("Replace", "pattern", object{"String": " "}, "content", "▁"))
	llamaDecoder = sequence("decoders", typed("Replace", "pattern", object{"String": "▁"}, "content", " "),
		typed("ByteFallback"), typed("Fuse"), typed("Strip", "content", " ", "start", 1, "stop", 0))

	bertTokens = strings.Fields("[PAD] [UNK] [CLS] [SEP] [MASK] " +
		"the kiln fire ##s ##d ##ing cafe a b c d e ##a , . ! ' 窑 The")
)

func wordPieceDefinition() object {
	return object{
		"added_tokens": []object{addedAs("[CLS]", 2, "special"), addedAs("[SEP]", 3, "special"),
			addedAs("[MASK]", 4, "special")},
		"normalizer":     bertNormalizer,
		"pre_tokenizer":  typed("BertPreTokenizer"),
		"model":          typed("WordPiece", "vocab", numbered(bertTokens)),
		"post_processor": typed("BertProcessing", "cls", []any{"[CLS]", 2}, "sep", []any{"[SEP]", 3}),
		"decoder":        typed("WordPiece"),
	}
}

func byteLevelDefinition() object {
	tokens := []string{"<s>", "</s>"}
	for _, letter := range byteLetters {
		tokens = append(tokens, string(letter))
	}
	return object{
		"added_tokens":  []object{addedAs("<s>", 0, "special"), addedAs("</s>", 1, "special")},
		"pre_tokenizer": byteLevelStep(true),
		"model":         bpeModel(tokens, "h e", "Ġ t", "Ġt he", "a a", "aa aa", "Ġ Ġ", "H i", "Ġ Hi", "Ã ©", "Ċ Ċ"),
		"decoder":       byteLevelStep(true),
	}
}

func fallbackDefinition() object {
	tokens := strings.Fields("<unk> <s> </s> ▁ a h i t e H")
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
	}
	model := bpeModel(tokens, "h e", "▁ t", "▁t he", "H i", "▁ Hi", "a a")
	return object{
		"added_tokens": []object{addedAs("<s>", 1, "special"), addedAs("</s>", 2, "special")},
		"normalizer":   llamaNormalizer,
		"model":        with(model, object{"unk_token": "<unk>", "byte_fallback": true, "fuse_unk": true}),
		"decoder":      llamaDecoder,
	}
}

func unigramDefinition() object {
	return object{
		"pre_tokenizer": metaspaceStep("always", true),
		"model": typed("Unigram", "unk_id", 0, "vocab", [][]any{
			{"<unk>", 0}, {"▁", -2}, {"a", -3}, {"b", -3}, {"c", -3}, {"ab", -4}, {"bc", -3.5}, {"▁a", -4}, {"aa", -5},
			{"▁abc", -9}, {"xy", -6},
		}),
		"decoder": metaspaceStep("always", true),
	}
}

func definitions() map[string]object {
	return map[string]object{
		"WordPiece": wordPieceDefinition(), "byte-level": byteLevelDefinition(),
		"byte fallback": fallbackDefinition(), "Unigram": unigramDefinition(),
	}
}
