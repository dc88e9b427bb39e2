package tokenizer

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

func TestWhatIsLackingIsNamed(t *testing.T) {
	model := bpeModel([]string{"a"})
	for want, changes := range map[string]object{
		`model "WordLevel"`:         {"model": typed("WordLevel", "vocab", object{})},
		`"dropout"`:                 {"model": with(model, object{"dropout": 0.1})},
		`"BPE": the setting "new"`:  {"model": with(model, object{"new": true})},
		`normalizer "Fancy"`:        {"normalizer": sequence("normalizers", typed("NFC"), typed("Fancy"))},
		`"NFC": the setting "x"`:    {"normalizer": typed("NFC", "x", 1)},
		`"UnicodeScripts"`:          {"pre_tokenizer": typed("UnicodeScripts")},
		`behavior "Odd"`:            {"pre_tokenizer": splitStep("a", "Odd", false)},
		`a class within a class`:    {"pre_tokenizer": splitStep(`[^[a-c]]`, isolated, false)},
		`prepend_scheme "often"`:    {"pre_tokenizer": metaspaceStep("often", true)},
		`post_processor "Other"`:    {"post_processor": typed("Other")},
		`decoder "CTC"`:             {"decoder": typed("CTC")},
		`joins the tokens`:          {"decoder": sequence("decoders", typed("Fuse"), typed("WordPiece"))},
		`version "2.0"`:             {"version": "2.0"},
		`the setting "extra"`:       {"extra": 1},
		`"a": the setting "sticky"`: {"added_tokens": []object{addedAs("a", 0, "sticky")}},
	} {
		_, err := Load(folderOf(t, tokenizerFile, with(object{"model": model}, changes)))
		wantError(t, err, "tokenizer.json: ", want, "not supported")
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%v is not ErrUnsupported", err)
		}
	}
}

func TestBadFiles(t *testing.T) {
	model := bpeModel([]string{"a", "b"})
	changed := func(changes object) []any { return []any{tokenizerFile, with(object{"model": model}, changes)} }
	withModel := func(changes object) []any { return changed(object{"model": with(model, changes)}) }
	withStep := func(part string, step object) []any { return changed(object{part: step}) }
	withFile := func(name string, contents object) []any { return append(changed(nil), name, contents) }
	noSuchToken := typed("BertProcessing", "cls", []any{"", 7}, "sep", []any{"", 0})
	oneScore := [][]any{{"a", 0}}
	for want, files := range map[string][]any{
		"tokenizer.json:3: not JSON":   {tokenizerFile, "{\n\"model\": {\"vocab\": {\n\"a\": 0,"},
		"tokenizer.json:1: not JSON":   {tokenizerFile, ""},
		"git lfs pull":                 {tokenizerFile, "version https://git-lfs.github.com/spec/v1\n"},
		`no "model"`:                   {tokenizerFile, "{}"},
		`"/model/vocab": "x" is not`:   withModel(object{"vocab": object{"a": "x"}}),
		"the id 2000000000, in a":      withModel(object{"vocab": object{"a": 2_000_000_000}}),
		"the id -1":                    withModel(object{"vocab": object{"a": -1}}),
		"limit of 1024 bytes":          withModel(object{"vocab": object{strings.Repeat("a", 1025): 0}}),
		`merge 1 needs the token "ab"`: withModel(object{"merges": []string{"a b"}}),
		"not two tokens":               withModel(object{"merges": []string{"a b a"}}),
		`"fuse_unk" cannot be 3`:       withModel(object{"fuse_unk": 3}),
		`lacks its unk_token, "[UNK]"`: changed(object{"model": typed("WordPiece", "vocab", object{})}),
		"no token has the unk_id, 1":   withStep("model", typed("Unigram", "unk_id", 1, "vocab", oneScore)),
		`"c" has the id of "b"`:        changed(object{"added_tokens": []object{addedAs("c", 1)}}),
		"no token has the id 7":        withStep("post_processor", noSuchToken),
		`"single" must have each text`: withStep("post_processor", typed("TemplateProcessing", "single", []any{})),
		"pattern cannot be read":       changed(object{"pre_tokenizer": splitStep("(", isolated, false)}),
		"is damaged":                   withStep("normalizer", typed("Precompiled", "precompiled_charsmap", "CQAA")),

		`tokenizer_config.json:1: at "/do_lower_case"`: withFile(configFile, object{"do_lower_case": "yes"}),
		`special_tokens_map.json: "eos_token"`:         withFile(specialsFile, object{"eos_token": 2}),
		`tokenizer_config.json: "chat_template"`:       withFile(configFile, object{"chat_template": 1}),
		`tokenizer_class "MPNetTokenizer"`: {vocabularyFile, "a", configFile,
			object{"tokenizer_class": "MPNetTokenizer"}},
		"vocab.txt:2: the text is not UTF-8": {vocabularyFile, "a\n\xe9\n"},
		"vocab.txt lacks its cls_token":      {vocabularyFile, "a\n"},
	} {
		_, err := Load(folderOf(t, files...))
		wantError(t, err, want)
	}
	_, err := Load(folderOf(t, "tokenizer.model", ""))
	wantError(t, err, "tokenizer.json", "save_pretrained")
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v is not ErrNotExist", err)
	}
}

func TestFilesAsWindowsSavesThem(t *testing.T) {
	for name, text := range map[string]string{
		tokenizerFile: jsonText(t, wordPieceDefinition()) + "\n", vocabularyFile: strings.Join(bertTokens, " \n"),
	} {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		check(t, err)
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), wide} {
			tok, err := Load(folderOf(t, name, saved))
			check(t, err)
			e, err := tok.Encode("The 窑 [MASK]")
			if err != nil || spell(tok, e.IDs) != "[CLS] the 窑 [MASK] [SEP]" || tok.Token(0) != "[PAD]" {
				t.Errorf("%s: %q, %v", name, spell(tok, e.IDs), err)
			}
		}
	}
}

func TestConfig(t *testing.T) {
	size := len(bertTokens)
	tok := load(t, wordPieceDefinition(), configFile, object{
		"do_lower_case": false, "model_max_length": 512, "name_or_path": "anything", "add_bos_token": true,
		"sep_token": object{"__type": "AddedToken", "content": "[SEP]"},
		"pad_token": "[PAD]", "eos_token": "<end>", "bos_token": nil,
		"added_tokens_decoder": object{jsonText(t, size): object{"content": "<new>"}},
	}, specialsFile, object{"pad_token": "[MASK]"})
	wantTokens(t, tok, "The<new>[PAD]<end>", "The <new> [PAD] <end>")
	for role, want := range map[string]int{"sep": 3, "pad": 0, "eos": size + 1, "bos": -1} {
		id, ok := tok.Special(role)
		if ok != (want >= 0) || ok && int(id) != want {
			t.Errorf("%s is %d, %v; want %d", role, id, ok, want)
		}
	}
	if tok.MaxLength() != 512 || tok.Size() != size+2 {
		t.Errorf("MaxLength %d, Size %d", tok.MaxLength(), tok.Size())
	}

	tok = load(t, byteLevelDefinition(), specialsFile, object{"eos_token": "</s>"}, configFile,
		`{"model_max_length": 1000000000000000019884624838656, "add_prefix_space": true, "split_special_tokens": true}`)
	wantTokens(t, tok, "Hi<s>", "ĠHi < s >")
	id, _ := tok.Special("eos")
	if tok.MaxLength() != 0 || id != 1 {
		t.Errorf("MaxLength %d, eos %d", tok.MaxLength(), id)
	}
}

func TestFiles(t *testing.T) {
	for held, want := range map[string]string{
		"vocab.txt tokenizer.json config.json chat_template.jinja": "tokenizer.json chat_template.jinja",
		"vocab.txt tokenizer_config.json":                          "tokenizer_config.json vocab.txt",
	} {
		got := strings.Join(Files(func(name string) bool { return slices.Contains(strings.Fields(held), name) }), " ")
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// precompiled builds a table from keys and replacements in turn. Each node has a block of 256 units for its children.
func precompiled(entries ...string) []byte {
	units, replacements := make([]uint32, 512), ""
	units[0] = 256 << 10
	for entry := range slices.Chunk(entries, 2) {
		node := uint32(0)
		for _, b := range []byte(entry[0]) {
			node = node ^ units[node]>>10 ^ uint32(b)
			if units[node] == 0 {
				units[node] = (node^uint32(len(units)))<<10 | uint32(b)
				units = append(units, make([]uint32, 256)...)
			}
		}
		units[node] |= 1 << 8
		units[node^units[node]>>10] = leafBit | uint32(len(replacements))
		replacements += entry[1] + "\x00"
	}
	table, _ := binary.Append(nil, binary.LittleEndian, append([]uint32{uint32(4 * len(units))}, units...))
	return append(table, replacements...)
}

func TestPrecompiled(t *testing.T) {
	table := precompiled("Ａ", "a", "e\u0301", "c", "\x01", "", "½", "bc")
	tok := load(t, with(unigramDefinition(), object{"normalizer": typed("Precompiled", "precompiled_charsmap", table)}))
	wantTokens(t, tok, "\x01Ａ½ e\u0301 e", "▁a bc ▁ c ▁ <unk>")
}

func FuzzCharsMap(f *testing.F) {
	f.Add(precompiled("é", "e"), "café")
	f.Fuzz(func(t *testing.T, table []byte, text string) {
		m, err := newCharsMap(table)
		if err == nil && utf8.ValidString(text) && !utf8.ValidString(m.normalize(text)) {
			t.Errorf("%q becomes %q", text, m.normalize(text))
		}
	})
}

func FuzzLoad(f *testing.F) {
	for _, definition := range definitions() {
		f.Add(jsonText(f, definition),
			`{"eos_token": "</s>", "added_tokens_decoder": {"900": {"content": "x"}}}`, "The aa é</s>")
	}
	f.Add(jsonText(f, object{"model": bpeModel([]string{"a"}, "a a"),
		"pre_tokenizer": splitStep(`\s+`, removed, true)}), "{}", "aa a")
	f.Fuzz(func(t *testing.T, definition, config, text string) {
		var tok *Tokenizer
		var err error
		fuzztest.Bounded(t, 8<<20+2000*len(definition+config), func() {
			tok, err = Load(folderOf(t, tokenizerFile, definition, configFile, config))
		})
		if err != nil {
			return
		}
		e, err := tok.EncodePair(text, text, Truncate(20))
		if err != nil {
			return
		}
		outside := slices.ContainsFunc(e.IDs, func(id int32) bool { return id < 0 || int(id) >= tok.Size() })
		if outside || len(e.IDs) > 20 || len(e.IDs) != len(e.TypeIDs) || !utf8.ValidString(tok.Decode(e.IDs)) {
			t.Errorf("%v of a vocabulary of %d decodes to %q", e, tok.Size(), tok.Decode(e.IDs))
		}
	})
}
