package ctc

import (
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/fuzztest"
)

const trigrams = `made by hand
\data\
ngram 1=6
ngram 2 = 3
ngram 3=2

\1-grams:
-99	<s>	-0.5
-1	</s>
-2	<unk>
-0.7	A	-0.3
-0.8	AB	-0.2
-3	B

\2-grams:
-0.1	<s> A	-0.25
-0.4	A AB	-0.15
-0.2	AB </s>

\3-grams:
-0.05	<s> A AB
-0.6	A AB B
\end\`

func read(text string) (*LanguageModel, error) {
	return ReadARPA(func() ([]byte, error) {
		if text == "" {
			return nil, io.EOF
		}
		var line string
		line, text, _ = strings.Cut(text, "\n")
		return []byte(line), nil
	})
}

func TestBackingOff(t *testing.T) {
	m, err := read(trigrams)
	if err != nil {
		t.Fatal(err)
	}
	for words, want := range map[string]float64{ // of the last word
		"a": -0.1, "ab": -0.5 - 0.8, "a ab": -0.05, "a a": -0.25 - 0.3 - 0.7, "a ab b": -0.6, "b a ab": -0.4,
		"ab ab b": -0.2 - 3, "a ab </s>": -0.15 - 0.2, "zebra": -0.5 - 2 - 10, "zebra A": -0.7,
	} {
		got, c := 0.0, m.start()
		for word := range strings.FieldsSeq(words) {
			got, c = m.score(c, word)
		}
		if !(math.Abs(got/math.Ln10-want) < 1e-5) {
			t.Errorf("%q ends with %v, want %v", words, got/math.Ln10, want)
		}
	}
}

func TestDamagedModels(t *testing.T) {
	for _, c := range [][3]string{
		{`\data\`, "", "not a language model"}, {`\end\`, "", "cut off"},
		{"1=6", "1=7", "line 15: there are 6 1-grams"},
		{"-3\t", "nan\t", `line 13: "nan" is not`}, {"AB B", "AB C", `"C" is not among`}, {"AB B", "AB", "3 words"},
		{`\2-`, `\3-`, `should be \2-grams:`},
	} {
		_, err := read(strings.Replace(trigrams, c[0], c[1], 1))
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %q for %q: got %v, want %q", c[1], c[0], err, c[2])
		}
	}
}

func FuzzARPA(f *testing.F) {
	f.Add(trigrams)
	f.Fuzz(func(t *testing.T, text string) {
		fuzztest.Bounded(t, 256*len(text), func() {
			m, err := read(text)
			if err != nil {
				return
			}
			score, c := 0.0, m.start()
			for _, word := range append([]string{"?"}, m.Words()...) {
				score, c = m.score(c, word)
				if math.IsNaN(score+m.end(c)) || math.IsInf(score, 0) {
					t.Errorf("%q scores %v", word, score)
				}
			}
		})
	})
}

var letters = NewAlphabet([]string{"_", " ", "a", "b"}, 0)

func decode(d Decoder, frames ...[4]float64) string {
	for _, frame := range frames {
		logs := make([]float32, len(frame))
		for i, p := range frame {
			logs[i] = float32(math.Log(p))
		}
		d.Add(logs)
	}
	return Text(d.Finish())
}

func TestGreedy(t *testing.T) {
	blank, space, a, b := [4]float64{1}, [4]float64{1: 1}, [4]float64{2: 1}, [4]float64{3: 1}
	for _, d := range []Decoder{letters.Greedy(), letters.Beam(Search{Width: 3})} {
		if got := decode(d, space, a, a, blank, a, b, space, blank, space, b, space); got != "aab b" {
			t.Errorf("%T gives %q", d, got)
		}
	}
}

func TestClassesThatStartWords(t *testing.T) {
	a := NewAlphabet([]string{"", " ", " a", "a", "b"}, 0)
	labels, err := a.Encode("a aa ba")
	if want := []int32{2, 2, 3, 1, 4, 3}; err != nil || !slices.Equal(labels, want) || Steps(labels) != 7 {
		t.Fatalf("got %v and %v, want %v", labels, err, want)
	}
	for _, d := range []Decoder{a.Greedy(), a.Beam(Search{Width: 3})} {
		for _, label := range slices.Insert(slices.Clone(labels), 1, 0) {
			frame := slices.Repeat([]float32{-9}, len(a.Tokens))
			frame[label] = 0
			d.Add(frame)
		}
		if got := Text(d.Finish()); got != "a aa ba" {
			t.Errorf("%T gives %q", d, got)
		}
	}
}

func TestAWideBeamFindsTheLikeliestWord(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		frames := make([][4]float64, 5)
		for i := range frames {
			frames[i] = [4]float64{random.Float64(), 0, random.Float64(), random.Float64()}
		}
		totals, want := map[string]float64{}, ""
		for path := range 1 << (2 * len(frames)) {
			p, g := 1.0, letters.Greedy()
			for i, frame := range frames {
				class, certain := path>>(2*i)&3, make([]float32, 4)
				p, certain[class] = p*frame[class], 1
				g.Add(certain)
			}
			totals[Text(g.Finish())] += p
		}
		for text, p := range totals {
			if p > totals[want] {
				want = text
			}
		}
		if got := decode(letters.Beam(Search{Width: 100}), frames...); got != want {
			t.Fatalf("got %q, of %v, want %q, of %v", got, totals[got], want, totals[want])
		}
	}
}

func TestTheLanguageModelDecidesAllTheWayThrough(t *testing.T) {
	m, err := read(trigrams)
	if err != nil {
		t.Fatal(err)
	}
	var frames [][4]float64
	for range 200 {
		frames = append(frames, [4]float64{2: 0.4, 3: 0.6}, [4]float64{1: 1})
	}
	for weight, want := range map[float64]string{0: "b ", 0.5: "a "} {
		got := decode(letters.Beam(Search{Width: 4, LM: m, Weight: weight}), frames...)
		if got+" " != strings.Repeat(want, 200) {
			t.Errorf("a weight of %v gives %q", weight, got)
		}
	}
}
