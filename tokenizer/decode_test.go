package tokenizer

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestStream(t *testing.T) {
	stripBoth := with(byteLevelDefinition(),
		object{"decoder": sequence("decoders", byteLevelStep(true),
			typed("Strip", "content", " ", "start", 2, "stop", 1))})
	normalizedEnd := with(fallbackDefinition(),
		object{"added_tokens": []object{addedAs("</s>", 2, "special", "normalized")}})
	for _, c := range []struct {
		definition object
		tokens     string
		want       string // what each token gives, and then Flush
	}{
		{wordPieceDefinition(), "[CLS] the kiln ##s , a ! [SEP]", "|the| kiln|s|,| a|!||"},
		{with(wordPieceDefinition(), object{"decoder": nil}), "kiln ##s", "kiln| ##s|"},
		{byteLevelDefinition(), "Hi ç ª ĳ </s> Ã©", "Hi|||窑||é|"},
		{byteLevelDefinition(), "ç ª a ª ç ª", "||\ufffda|\ufffd|||\ufffd"},
		{stripBoth, "Ġ ĠĠ a Ġ Ġ b Ġ", "|| a|| | b||"},
		{fallbackDefinition(), "<s> ▁Hi ▁the <0xC3> <0xA9> ▁", "|Hi| the||é| |"},
		{fallbackDefinition(), "<0xE7> <0xAA> a <0xE7>", "||\ufffd\ufffda||\ufffd"},
		{normalizedEnd, "▁Hi </s>", "Hi||"},
		{unigramDefinition(), "▁a b ▁a", "a|b| a|"},
		{object{"model": bpeModel([]string{"a", "b</w>"}), "decoder": typed("BPEDecoder")}, "a b</w> b</w>", "|a|b |b"},
	} {
		tok := load(t, c.definition)
		s := tok.NewStream()
		for range 2 { // Flush starts it again.
			var pieces []string
			for token := range strings.FieldsSeq(c.tokens) {
				id, ok := tok.ID(token)
				if !ok {
					t.Fatalf("no token %q", token)
				}
				pieces = append(pieces, s.Add(id))
			}
			got := strings.Join(append(pieces, s.Flush()), "|")
			if got != c.want {
				t.Errorf("%s: got %q, want %q", c.tokens, got, c.want)
			}
		}
	}
}

func TestDecodeSkipsUnknownIDs(t *testing.T) {
	tok := load(t, wordPieceDefinition())
	got := tok.Decode([]int32{-1, 2, int32(tok.Size()), 6}, KeepSpecial())
	if got != "[CLS] kiln" {
		t.Error(got)
	}
}

func FuzzStream(f *testing.F) {
	f.Add([]byte("\xf0\x9f\x99\x82\xf0\x9f a\xed\xa0\x80\xc0\xaf\x00\x01\x02"))
	var all []*Tokenizer
	for _, definition := range definitions() {
		all = append(all, load(f, definition))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, tok := range all {
			var ids []int32
			var streamed strings.Builder
			s := tok.NewStream()
			for _, b := range data {
				id := (int32(b) + 2) % int32(tok.Size())
				piece := s.Add(id)
				if !utf8.ValidString(piece) {
					t.Fatalf("the piece %q splits a character", piece)
				}
				ids = append(ids, id)
				streamed.WriteString(piece)
			}
			got, want := streamed.String()+s.Flush(), tok.Decode(ids)
			if got != want || !utf8.ValidString(got) {
				t.Errorf("streamed %q, and decoded %q", got, want)
			}
		}
	})
}
