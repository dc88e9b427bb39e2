package tokenizer

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/unicode/norm"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

func wantTokens(t *testing.T, tok *Tokenizer, textsAndTokens ...string) {
	t.Helper()
	for pair := range slices.Chunk(textsAndTokens, 2) {
		e, err := tok.Encode(pair[0], Bare())
		if err != nil || spell(tok, e.IDs) != pair[1] {
			t.Errorf("%q: got %q, %v; want %q", pair[0], spell(tok, e.IDs), err, pair[1])
		}
	}
}

func TestWordPiece(t *testing.T) {
	wantTokens(t, load(t, wordPieceDefinition()),
		"The KILNS fired, CAFÉ!", "the kiln ##s fire ##d , cafe !",
		"kilnx kiln", "[UNK] kiln",
		"a窑b\u00a0c\x00\u200b[MASK]d", "a 窑 b c [MASK] d",
		strings.Repeat("a", 100), "a"+strings.Repeat(" ##a", 99),
		strings.Repeat("a", 101), "[UNK]",
		" \n", "")
}

func TestByteLevel(t *testing.T) {
	wantTokens(t, load(t, byteLevelDefinition()),
		"Hi the   the", "Hi Ġthe ĠĠ Ġthe",
		"aaaaaaa", "aaaa aa a",
		"é窑\n", "Ã© ç ª ĳ Ċ",
		"<s> Hi</s</s>", "<s> ĠHi < / s </s>")
}

func TestByteFallback(t *testing.T) {
	wantTokens(t, load(t, fallbackDefinition()),
		"Hi the é", "▁Hi ▁the ▁ <0xC3> <0xA9>",
		"<s>Hi", "<s> ▁Hi")
	spaceOnce := object{"normalizer": nil, "pre_tokenizer": metaspaceStep("first", false)}
	wantTokens(t, load(t, with(fallbackDefinition(), spaceOnce)),
		"Hi<s>Hi", "▁Hi <s> Hi",
		" Hi", "▁Hi")
}

func TestBPESettings(t *testing.T) {
	bare := func(settings object) *Tokenizer {
		return load(t, object{"model": with(bpeModel(strings.Fields("? a b c abc"), "b c", "a b"), settings)})
	}
	wantTokens(t, bare(object{}), "abc", "a bc", "axxb", "ab")
	wantTokens(t, bare(object{"merges": [][]string{{"a", "b"}, {"b", "c"}}}), "abc", "ab c")
	wantTokens(t, bare(object{"ignore_merges": true}), "abc", "abc", "abcc", "a bc c")
	wantTokens(t, bare(object{"unk_token": "?"}), "axxb", "a ? ? b")
	wantTokens(t, bare(object{"unk_token": "?", "fuse_unk": true}), "axxbx", "a ? b ?")
	_, err := bare(object{"unk_token": "<unk>"}).Encode("x")
	wantError(t, err, `'x'`, "<unk>")
}

func TestMergesAgainstThePlainAlgorithm(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		tokens, merges := []string{"a", "b", "c"}, []string(nil)
		for len(merges) < 20 {
			left, right := tokens[r.IntN(len(tokens))], tokens[r.IntN(min(len(tokens), 6))]
			if !slices.Contains(merges, left+" "+right) {
				tokens, merges = append(tokens, left+right), append(merges, left+" "+right)
			}
		}
		word := make([]string, 1+r.IntN(200))
		for i := range word {
			word[i] = tokens[r.IntN(3)]
		}
		text := strings.Join(word, "")
		for {
			best, at := len(merges), -1
			for i := range len(word) - 1 {
				rank := slices.Index(merges, word[i]+" "+word[i+1])
				if rank >= 0 && rank < best {
					best, at = rank, i
				}
			}
			if at < 0 {
				break
			}
			word = slices.Replace(word, at, at+2, word[at]+word[at+1])
		}
		wantTokens(t, load(t, object{"model": bpeModel(tokens[:3:3], merges...)}), text, strings.Join(word, " "))
	}
}

func TestUnigram(t *testing.T) {
	wantTokens(t, load(t, unigramDefinition()),
		"abc", "▁a bc", // -7.5, against -9 for the one token
		"baaa", "▁ b a aa", // of two that tie, the one whose last token is longer
		"a窑窑zb xy", "▁a <unk> b ▁ xy",
		"x", "▁ <unk>")
}

func TestScoresAsRustReadsThem(t *testing.T) {
	scores := []float64{-2.0122928619384766, -3.9598512649536133, -2.486478805541992, 0}
	roundAsRust(scores)
	if !slices.Equal(scores, []float64{-2.012292861938477, -3.9598512649536137, -2.486478805541992, 0}) {
		t.Error(scores)
	}
}

func TestAddedTokens(t *testing.T) {
	size := load(t, byteLevelDefinition()).Size()
	tok := load(t, with(byteLevelDefinition(), object{"normalizer": typed("Lowercase"), "added_tokens": []object{
		addedAs("<L>", size, "lstrip"), addedAs("<R>", size+1, "rstrip"), addedAs("<R>>", size+2),
		addedAs("Cat", size+3, "normalized", "single_word"),
	}}))
	wantTokens(t, tok,
		"a \n<L> b <R>\t c", "a <L> Ġ b Ġ <R> c",
		"<R>>><r>", "<R>> > < r >",
		"CAT, cats _cat", "Cat , Ġ c a t s Ġ _ c a t")
}

func TestPairsAndTruncation(t *testing.T) {
	item := func(kind, id string, typeID int) object { return object{kind: object{"id": id, "type_id": typeID}} }
	custom := typed("TemplateProcessing", "special_tokens", object{"X": object{"ids": []int{2, 4}}},
		"single", []object{item("Sequence", "A", 0)},
		"pair", []object{item("Sequence", "B", 2), item("SpecialToken", "X", 1), item("Sequence", "A", 0)})
	roberta := typed("RobertaProcessing", "cls", []any{"[CLS]", 2}, "sep", []any{"[SEP]", 3})
	for _, c := range []struct {
		changes       object
		first, second string
		options       []EncodeOption
		tokens, types string
		cut           int
	}{
		{nil, "a b", "c", nil, "[CLS] a b [SEP] c [SEP]", "000011", 0},
		{nil, "a", "", nil, "[CLS] a [SEP] [SEP]", "0001", 0},
		{nil, "a b", "c", []EncodeOption{Truncate(6)}, "[CLS] a b [SEP] c [SEP]", "000011", 0},
		{nil, "a b c d e", "c", []EncodeOption{Truncate(6)}, "[CLS] a b [SEP] c [SEP]", "000011", 3},
		{nil, "a b c", "c d e", []EncodeOption{Truncate(6)}, "[CLS] a [SEP] c d [SEP]", "000111", 3},
		{nil, "a b c d", "c d e", []EncodeOption{Truncate(3), Bare()}, "a b c", "001", 4},
		{object{"truncation": object{"direction": "Left", "max_length": 2}}, "a b c", "d", []EncodeOption{Truncate(6)},
			"[CLS] b c [SEP] d [SEP]", "000011", 1},
		{object{"truncation": object{"max_length": 2}}, "a b", "c", nil, "[CLS] a b [SEP] c [SEP]", "000011", 0},
		{object{"post_processor": nil}, "a", "b", nil, "a b", "01", 0},
		{object{"post_processor": roberta}, "a", "b", nil, "[CLS] a [SEP] [SEP] b [SEP]", "000000", 0},
		{object{"post_processor": sequence("processors", byteLevelStep(true), custom)}, "a", "b", nil,
			"b [CLS] [MASK] a", "2110", 0},
	} {
		tok := load(t, with(wordPieceDefinition(), c.changes))
		e, err := tok.EncodePair(c.first, c.second, c.options...)
		check(t, err)
		types := strings.NewReplacer("[", "", ",", "", "]", "").Replace(jsonText(t, e.TypeIDs))
		if spell(tok, e.IDs) != c.tokens || types != c.types || e.Cut != c.cut {
			t.Errorf("got %q, %s, %d; want %q, %s, %d", spell(tok, e.IDs), types, e.Cut, c.tokens, c.types, c.cut)
		}
	}
}

func TestEncodeErrors(t *testing.T) {
	tok := load(t, wordPieceDefinition())
	for _, limit := range []int{2, 0, -1} {
		_, err := tok.Encode("a", Truncate(limit))
		wantError(t, err, "no room for text beside 2 special tokens")
	}
	_, err := tok.EncodePair("a", "\ufffdcaf\xe9")
	wantError(t, err, "second of the pair", "not UTF-8: byte 7 is 0xe9")
	_, err = tok.Encode(strings.Repeat("a", maxText+1))
	wantError(t, err, "64 MiB")

	double := typed("Replace", "pattern", object{"String": "a"}, "content", "aa")
	doubling := sequence("normalizers", slices.Repeat([]object{double}, 60)...)
	_, err = load(t, with(wordPieceDefinition(), object{"normalizer": doubling})).Encode("a")
	wantError(t, err, "16 times as long")
}

func TestSplitBehaviors(t *testing.T) {
	for how, want := range map[behavior]string{
		removed: "a|b|c", isolated: "-|a|-|b|-|-|c", contiguous: "-|a|-|b|--|c",
		mergedWithPrevious: "-|a-|b-|-|c", mergedWithNext: "-a|-b|-|-c",
	} {
		tok := load(t, object{"model": bpeModel(nil), "pre_tokenizer": splitStep("-", how, false)})
		got := strings.Join(words(t, tok, "-a-b--c"), "|")
		if got != want {
			t.Errorf("%s: got %q, want %q", how, got, want)
		}
	}
}

func TestNormalFormsOfLongRuns(t *testing.T) {
	got := normalForm(norm.NFC, "a"+strings.Repeat("\u0301\u0323", 20))
	want := "ạ" + strings.Repeat("\u0323", 19) + strings.Repeat("\u0301", 20)
	if got != want {
		t.Errorf("got %+q, want %+q", got, want)
	}
	for _, form := range normalForms {
		for _, text := range sentences {
			want := form.String(text)
			got := normalFormOfLongRuns(form, text)
			if got != want && !strings.Contains(want, norm.GraphemeJoiner) {
				t.Errorf("got %+q, want %+q", got, want)
			}
		}
	}
}

func TestAMegabyteWithNoSpace(t *testing.T) {
	const size = 1 << 20
	for name, tokens := range map[string]int{
		"WordPiece": 1, "byte-level": size / 4, "byte fallback": size/2 + 1, "Unigram": size/2 + 1,
	} {
		tok, text := load(t, definitions()[name]), strings.Repeat("a", size)
		fuzztest.Bounded(t, 128*size, func() {
			e, err := tok.Encode(text, Bare())
			if err != nil || len(e.IDs) != tokens {
				t.Errorf("%s: %d tokens, %v; want %d", name, len(e.IDs), err, tokens)
			}
		})
	}
}

func TestManyGoroutines(t *testing.T) {
	all := definitions()
	all["regular expression"] = with(byteLevelDefinition(),
		object{"pre_tokenizer": sequence("pretokenizers", splitStep(caseRegex, isolated, false), byteLevelStep(false))})
	for name, definition := range all {
		run := func(tok *Tokenizer) (results []string) {
			for _, text := range sentences {
				e, err := tok.Encode(text)
				ids, chatErr := tok.EncodePrompt([]Message{{"user", text}})
				if err != nil || chatErr != nil {
					t.Error(err, chatErr)
				}
				results = append(results, spell(tok, e.IDs), tok.Decode(ids))
			}
			return results
		}
		want := run(loadChat(t, definition, chatTemplates["headers"]))
		shared := loadChat(t, definition, chatTemplates["headers"])
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				if !slices.Equal(run(shared), want) {
					t.Errorf("%s gives other results when shared", name)
				}
			})
		}
		group.Wait()
	}
}

// FuzzWords holds the hand-written patterns to the regular expressions that they stand for.
func FuzzWords(f *testing.F) {
	for _, text := range variedTexts(nil, 60) {
		f.Add(text)
	}
	regexes := map[string]pattern{}
	for source := range wordPatterns {
		p, err := regexPattern(source)
		check(f, err)
		regexes[source] = p
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = without(strings.ToValidUTF8(text, ""), func(r rune) bool { return !inUnicode15(r) })
		for source, written := range wordPatterns {
			var got, want []string
			check(t, written(text, func(start, end int) { got = append(got, text[start:end]) }))
			check(t, regexes[source](text, func(start, end int) { want = append(want, text[start:end]) }))
			if !slices.Equal(got, want) {
				t.Errorf("%s:\n got %+q\nwant %+q", source, got, want)
			}
		}
	})
}

func FuzzRoundTrip(f *testing.F) {
	for _, text := range append(sentences[:len(sentences):len(sentences)], "", " <s> ", "\xff") {
		f.Add(text)
	}
	byteLevel := load(f, byteLevelDefinition())
	fallback := load(f, with(fallbackDefinition(), object{"added_tokens": nil}))
	f.Fuzz(func(t *testing.T, text string) {
		for tok, want := range map[*Tokenizer]string{byteLevel: text, fallback: strings.ReplaceAll(text, "▁", " ")} {
			e, err := tok.Encode(text)
			if (err == nil) != (strings.ToValidUTF8(text, "") == text) {
				t.Fatalf("%q: %v", text, err)
			}
			got := tok.Decode(e.IDs, KeepSpecial())
			if err == nil && got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
