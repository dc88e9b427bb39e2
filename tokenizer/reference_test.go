package tokenizer

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// A reference is a running testdata/reference.py.
type reference struct {
	questions *json.Encoder
	answers   *json.Decoder
}

func startReference(t *testing.T) reference {
	if testing.Short() {
		t.Skip("Python is slow to start")
	}
	cmd := exec.Command(hubtest.Python(t), filepath.Join("testdata", "reference.py"))
	cmd.Env, cmd.Stderr = append(os.Environ(), "HF_HUB_OFFLINE=1", "TRANSFORMERS_VERBOSITY=error"), os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		check(t, in.Close())
		check(t, cmd.Wait())
	})
	return reference{json.NewEncoder(in), json.NewDecoder(out)}
}

func ask[T any](t *testing.T, r reference, question string, arguments object) (answer T) {
	t.Helper()
	arguments["ask"] = question
	check(t, r.questions.Encode(arguments))
	check(t, r.answers.Decode(&answer))
	return answer
}

func onDisk(t *testing.T, files fs.FS) string {
	folder := t.TempDir()
	check(t, os.CopyFS(folder, files))
	return folder
}

// differences reports the first few of them in full, and at the end of the test how many there were.
func differences(t *testing.T) func(format string, args ...any) {
	count := 0
	t.Cleanup(func() {
		if count > 0 {
			t.Errorf("%d differences", count)
		}
	})
	return func(format string, args ...any) {
		t.Helper()
		count++
		if count <= 3 {
			t.Errorf(format, args...)
		}
	}
}

// compare holds a folder's tokenizer to transformers on 2,000 texts, alone and as truncated pairs, and back to text.
func compare(t *testing.T, r reference, folder string) {
	tok, err := Load(os.DirFS(folder))
	check(t, err)
	texts, differ := variedTexts(tok, 2000), differences(t)
	var all [][]int32
	for i, want := range ask[[]Encoding](t, r, "encode",
		object{"folder": folder, "texts": texts, "pairs": nil, "limit": 0}) {
		got, err := tok.Encode(texts[i])
		check(t, err)
		if !slices.Equal(got.IDs, want.IDs) || !slices.Equal(got.TypeIDs, want.TypeIDs) {
			same := commonPrefix(got.IDs, want.IDs)
			differ("%+q, from token %d:\n got %s\nwant %s", texts[i], same,
				spell(tok, got.IDs[same:]), spell(tok, want.IDs[same:]))
		}
		all = append(all, want.IDs)
	}
	if len(all) != len(texts) {
		t.Fatalf("%d answers for %d texts", len(all), len(texts))
	}

	for _, limit := range []int{40, 41} {
		firsts, seconds := texts[:200], texts[200:400]
		for i, want := range ask[[]Encoding](t, r, "encode",
			object{"folder": folder, "texts": firsts, "pairs": seconds, "limit": limit}) {
			got, err := tok.EncodePair(firsts[i], seconds[i], Truncate(limit))
			check(t, err)
			if !slices.Equal(got.IDs, want.IDs) || !slices.Equal(got.TypeIDs, want.TypeIDs) {
				differ("%+q and %+q in %d:\n got %v\nwant %v", firsts[i], seconds[i], limit, got, want)
			}
		}
	}

	for _, options := range [][]DecodeOption{nil, {KeepSpecial()}} {
		for i, want := range ask[[]string](t, r, "decode",
			object{"folder": folder, "ids": all, "special": options != nil}) {
			got := tok.Decode(all[i], options...)
			if got != want {
				differ("decoding %s:\n got %+q\nwant %+q", spell(tok, all[i]), got, want)
			}
		}
	}
}

func TestRealModelsAgainstTransformers(t *testing.T) {
	r := startReference(t)
	for _, model := range []struct {
		repo   string
		config object // in place of its own
	}{
		{repo: "sentence-transformers/all-MiniLM-L6-v2"},
		{repo: "sentence-transformers/all-mpnet-base-v2"},
		{repo: "google-bert/bert-base-multilingual-cased"},
		{repo: "distilbert/distilbert-base-uncased-finetuned-sst-2-english"}, // from vocab.txt
		{repo: "dslim/bert-base-NER"},
		{repo: "distilbert/distilgpt2"},
		{repo: "FacebookAI/roberta-base"},
		{repo: "openai/whisper-tiny"},
		{repo: "FacebookAI/xlm-roberta-base"},
		{repo: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"},
		{repo: "google-t5/t5-small"},

		// The classes that these two name drop a step of the pipeline that they were trained with.
		{"HuggingFaceTB/SmolLM2-135M-Instruct", verbatim},
		{"google/flan-t5-small", verbatim},

		{"sentence-transformers/all-MiniLM-L6-v2", object{"tokenizer_class": "BertTokenizer", "do_lower_case": false,
			"strip_accents": true, "tokenize_chinese_chars": false,
			"truncation_side": "left", "split_special_tokens": true}},
		{"distilbert/distilgpt2", object{"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true,
			"pad_token": "<pad>", "additional_special_tokens": []string{"<extra>", "the"}}},
	} {
		t.Run(model.repo, func(t *testing.T) {
			withConfig := func(has func(string) bool) []string { return append(Files(has), "config.json") }
			folder := hubtest.Model(t, model.repo, withConfig)
			if model.config != nil {
				definition, err := os.ReadFile(filepath.Join(folder, tokenizerFile))
				check(t, err)
				folder = onDisk(t, folderOf(t, tokenizerFile, string(definition), configFile, model.config))
			}
			compare(t, r, folder)
		})
	}
}

const caseRegex = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
	`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}` + llama3Ending

// The families that have no small open model get a vocabulary that Hugging Face's library trains.
func TestTrainedModelsAgainstTransformers(t *testing.T) {
	r := startReference(t)
	bytes := []string{"<unk>", "<s>", "</s>"}
	var letters []string
	for b := range 256 {
		bytes, letters = append(bytes, fmt.Sprintf("<0x%02X>", b)), append(letters, string(byteLetters[b]))
	}
	added := []object{
		addedAs("<unk>", 0, "special"), addedAs("<s>", 1, "special", "rstrip"), addedAs("</s>", 2, "special"),
		addedAs("kiln", 5000, "single_word", "lstrip", "normalized"), addedAs("über all", 5001),
	}
	bpeWith := func(settings object) object {
		return with(settings, object{"type": "BPE", "vocab": object{}, "merges": []any{}})
	}
	fallback := bpeWith(object{"unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true})
	fewLetters := object{"special_tokens": bytes, "limit_alphabet": 200}
	allLetters := object{"special_tokens": bytes[:3], "initial_alphabet": letters}
	byteLevel := func(regex string, normalizer any, model object) object {
		return object{"normalizer": normalizer, "model": bpeWith(model), "decoder": byteLevelStep(false),
			"pre_tokenizer": sequence("pretokenizers", splitStep(regex, isolated, false), byteLevelStep(false))}
	}
	for name, c := range map[string]struct{ definition, training object }{
		"Llama 2": {object{"model": fallback, "decoder": llamaDecoder, "normalizer": llamaNormalizer}, fewLetters},
		"Mistral": {object{"model": fallback, "decoder": llamaDecoder,
			"pre_tokenizer": metaspaceStep("first", false)}, fewLetters},
		"Llama 3": {byteLevel(llama3Regex, nil, object{"ignore_merges": true}), allLetters},
		"Qwen":    {byteLevel(qwen2Regex, typed("NFC"), object{}), allLetters},
		"Tekken":  {byteLevel(caseRegex, nil, object{"ignore_merges": true}), allLetters},
		"suffixes": {object{
			"model":      bpeWith(object{"unk_token": "<unk>", "end_of_word_suffix": "</w>"}),
			"normalizer": typed("Lowercase"), "pre_tokenizer": typed("Whitespace"),
			"decoder": typed("BPEDecoder", "suffix", "</w>"),
		}, object{"special_tokens": bytes[:3], "limit_alphabet": 200, "end_of_word_suffix": "</w>"}},
		"prefixes": {object{
			"model":         bpeWith(object{"unk_token": "<unk>", "fuse_unk": true, "continuing_subword_prefix": "##"}),
			"pre_tokenizer": typed("WhitespaceSplit"),
		}, object{"special_tokens": bytes[:3], "limit_alphabet": 200, "continuing_subword_prefix": "##"}},
		"Unigram with bytes": {object{
			"model": object{"type": "Unigram", "unk_id": 0, "byte_fallback": true,
				"vocab": []any{[]any{"<unk>", 0}}},
			"normalizer": typed("NFKC"), "pre_tokenizer": metaspaceStep("always", true), "decoder": llamaDecoder,
		}, object{"special_tokens": bytes, "unk_token": "<unk>", "vocab_size": 1200}},
	} {
		t.Run(name, func(t *testing.T) {
			folder := onDisk(t, folderOf(t, configFile, verbatim))
			definition := with(c.definition, object{"added_tokens": added})
			ask[any](t, r, "train", object{"folder": folder, "definition": jsonText(t, definition),
				"texts": variedTexts(nil, 300), "options": with(object{"vocab_size": 1500}, c.training)})
			compare(t, r, folder)
		})
	}
}

// words returns what the model is given of a text.
func words(t *testing.T, tok *Tokenizer, text string) []string {
	var recorder wordRecorder
	recording := *tok
	recording.model = &recorder
	_, err := recording.Encode(text)
	check(t, err)
	return recorder
}

type wordRecorder []string

func (w *wordRecorder) encode(_ *output, word string) error {
	*w = append(*w, word)
	return nil
}

func compareWords(t *testing.T, r reference, definition object, texts []string) {
	definition = with(definition, object{"model": object{"type": "BPE", "vocab": object{}, "merges": []any{}}})
	tok, differ := load(t, definition), differences(t)
	for i, want := range ask[[][]string](t, r, "words", object{"definition": jsonText(t, definition), "texts": texts}) {
		got := words(t, tok, texts[i])
		if !slices.Equal(got, want) {
			a, b := strings.Join(got, "|"), strings.Join(want, "|")
			same := max(0, commonPrefix([]rune(a), []rune(b))-4)
			differ("%+.80q, from character %d:\n got %+.40q\nwant %+.40q", texts[i], same,
				string([]rune(a)[same:]), string([]rune(b)[same:]))
		}
	}
}

func TestStepsAgainstTransformers(t *testing.T) {
	r, texts := startReference(t), variedTexts(nil, 500)
	for _, normalizer := range []object{
		typed("NFC"), typed("NFD"), typed("NFKC"), typed("NFKD"), typed("Nmt"), typed("StripAccents"), llamaNormalizer,
		typed("Strip", "strip_left", true, "strip_right", false),
		typed("Strip", "strip_left", false, "strip_right", true),
		typed("Replace", "pattern", object{"Regex": `\s+`}, "content", " "),
		typed("Replace", "pattern", object{"Regex": `^\d|[aeiou]$`}, "content", ""),
		typed("BertNormalizer", "clean_text", false, "handle_chinese_chars", false,
			"strip_accents", false, "lowercase", true),
	} {
		t.Run(jsonText(t, normalizer), func(t *testing.T) {
			compareWords(t, r, object{"normalizer": normalizer}, texts)
		})
	}
	splitters := []object{
		typed("Whitespace"), typed("Digits", "individual_digits", false), typed("CharDelimiterSplit", "delimiter", "e"),
		metaspaceStep("never", true), with(byteLevelStep(true), object{"add_prefix_space": true}),
		sequence("pretokenizers", typed("WhitespaceSplit"), metaspaceStep("first", true)),
	}
	for _, how := range []behavior{removed, isolated, contiguous, mergedWithPrevious, mergedWithNext} {
		splitters = append(splitters, typed("Punctuation", "behavior", how),
			splitStep(`\s|\d+`, how, false), splitStep(`\s|\d+`, how, true), splitStep(`e*`, how, false))
	}
	for _, splitter := range splitters {
		t.Run(jsonText(t, splitter), func(t *testing.T) {
			compareWords(t, r, object{"pre_tokenizer": splitter}, texts)
		})
	}
}

func TestEveryCharacterAgainstTransformers(t *testing.T) {
	r := startReference(t)
	var texts []string
	for start := rune(0); start <= 0xe0200; start += 64 {
		unassignedPlane := start >= 0x34000 && start < 0xe0000
		if unassignedPlane || !utf8.ValidRune(start) {
			continue
		}
		var b strings.Builder
		for c := start; c < start+64; c++ {
			fmt.Fprintf(&b, "a%c1%[1]c", c)
		}
		texts = append(texts, b.String())
	}
	texts = append(texts, string([]rune{0xf0000, 0x10fffd, unicode.MaxRune}))
	for name, definition := range map[string]object{
		"BERT":        {"normalizer": bertNormalizer},
		"punctuation": {"pre_tokenizer": typed("BertPreTokenizer")},
		"NFKC":        {"normalizer": typed("NFKC")},
		"marks":       {"normalizer": typed("StripAccents")},
		"digits":      {"pre_tokenizer": typed("Digits", "individual_digits", true)},
		"GPT-2":       {"pre_tokenizer": splitStep(gpt2Regex, isolated, false)},
	} {
		t.Run(name, func(t *testing.T) { compareWords(t, r, definition, texts) })
	}
}

type chatAnswer struct {
	IDs       []int32
	Assistant []bool
	Error     string
}

func compareChats(t *testing.T, r reference, folder string) {
	tok, err := Load(os.DirFS(folder))
	check(t, err)
	differ := differences(t)
	for _, messages := range conversations() {
		for _, variables := range []object{{}, {"enable_thinking": false, "date_string": "1 May 2025"}} {
			var options []ChatOption
			for name, value := range variables {
				options = append(options, Variable(name, value))
			}
			prompt := messages[len(messages)-1].Role != assistantRole
			want := ask[chatAnswer](t, r, "chat",
				object{"folder": folder, "messages": messages, "prompt": prompt, "variables": variables})
			var got chatAnswer
			if prompt {
				got.IDs, err = tok.EncodePrompt(messages, options...)
			} else {
				got.IDs, got.Assistant, err = tok.EncodeChat(messages, options...)
			}
			same := max(0, commonPrefix(got.IDs, want.IDs)-10)
			switch {
			case (err != nil) != (want.Error != ""):
				differ("%q: the error is %v, and transformers' %q", messages, err, want.Error)
			case !slices.Equal(got.IDs, want.IDs):
				differ("%q:\n got %.200q\nwant %.200q", messages,
					tok.Decode(got.IDs[same:], KeepSpecial()), tok.Decode(want.IDs[same:], KeepSpecial()))
			case !prompt && len(want.Assistant) > 0 && !slices.Equal(got.Assistant, want.Assistant):
				differ("the assistant's turns:\n got %q\nwant %q",
					bracket(tok, got.IDs, got.Assistant), bracket(tok, want.IDs, want.Assistant))
			}
		}
	}
}

func TestChatAgainstTransformers(t *testing.T) {
	r := startReference(t)
	t.Run("SmolLM2", func(t *testing.T) {
		compareChats(t, r, hubtest.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct", Files))
	})
	compareTemplate := func(t *testing.T, source string) {
		compareChats(t, r, onDisk(t, chatFolder(t, byteLevelDefinition(), source)))
	}
	for name, source := range chatTemplates {
		t.Run(name, func(t *testing.T) { compareTemplate(t, source) })
	}
	for _, c := range templateCases {
		t.Run(c.name, func(t *testing.T) {
			folder := onDisk(t, chatFolder(t, byteLevelDefinition(), c.source))
			want := ask[chatAnswer](t, r, "chat",
				object{"folder": folder, "messages": greeting, "prompt": true, "variables": object{}})
			got := load(t, byteLevelDefinition()).Decode(want.IDs, KeepSpecial())
			if got != c.want {
				t.Errorf("transformers gives %q %s, and the test expects %q", got, want.Error, c.want)
			}
		})
	}

	// The module that renders templates comes with those of real models.
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/ardanlabs/jinja").Output()
	testenv.Need(t, "source", err)
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "testdata", "templates", "*.jinja"))
	if len(files) == 0 {
		t.Fatalf("no templates in %s: %v", module, err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			source, err := os.ReadFile(file)
			check(t, err)
			compareTemplate(t, string(source))
		})
	}
}
