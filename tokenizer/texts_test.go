package tokenizer

import (
	"math/rand/v2"
	"strings"
	"unicode/utf8"
)

var sentences = []string{
	"The kiln cools overnight, and we'll open it at 7:30 if it's below 80 °C.",
	"I DON'T think they'RE ready; she'd said so, hadn't she? 'Tis 'ſ odd.",
	"Prices rose 3.14159% to $1,000,000.00 between 1999-12-31 and 2024/02/29.",
	"func main() {\n\tfor i := 0; i < 10; i++ {\n\t\tfmt.Println(\"x\", i)\r\n\t}\n}\n\n",
	"def f(x):\n    return [y ** 2 for y in x if y != 0]  # squares\n",
	`<a href="https://example.com/a?b=c&d=%20e#f">user@example.com</a> C:\Temp\file_1.txt`,
	"Le cœur a déjà très bien reçu l’œuvre : « Noël », n’est-ce pas ?",
	"Größere Öfen heißen ẞ; İstanbul'da ılık ŞİŞE. Ǆ ǅ ǆ",
	"Tiếng Việt có nhiều dấu: ở đây, Tie\u0302\u0301ng Vie\u0323\u0302t, e\u0301 a\u0308.",
	"Печь остывает всю ночь, и её откроют утром. Йод, Ёж.",
	"Ο ΦΟΥΡΝΟΣ κρυώνει όλη τη νύχτα· ΟΔΥΣΣΕΥΣ.",
	"窑炉整夜冷却，我们明天早上七点半打开它。𠀋𫠠",
	"窯は一晩かけて冷えます。ｶﾞｷﾞｸﾞ、パン、ハ\u309aン、１２３ＡＢＣ！",
	"가마는 밤새 식습니다. \u1112\u1161\u11ab\u1100\u1173\u11af ㄱㄴㄷ",
	"يبرد الفرن طوال الليل، ونفتحه صَبَاحًا ١٢٣ ﷺ", "הכבשן מתקרר כל הַלַּיְלָה",
	"भट्ठी रात भर ठंडी होती है। क्षत्रिय क़ १२३", "เตาเผาจะเย็นลงข้ามคืน น้ำ ๑๒๓", "சூளை இரவில் குளிரும்",
	"🙂 👩‍👩‍👧‍👦 👍🏽 🇳🇴🇯🇵 ❤️ 🥰🫠 1️⃣", "ﬁne ½ ² ™ ㎏ Ⅻ ① 𝐁𝐨𝐥𝐝 Å Ω … — ‘a’ “b” ∑∞≠",
	"soft\u00adhyphen zero\u200bwidth\u200d \ufeffmark \x00\x01\x1b[0m\x7f\u0085\ufffd \ue000 ▁mark ##ing Ġ",
	"Z" + strings.Repeat("\u0301\u0323\u0308\u0327", 12) + "algo",
}

var gaps = []string{
	" ", " ", " ", " ", "", "", "  ", "   ", "\n", "\n\n", "\t", " \n ", "\r\n",
	"\u00a0", "\u3000", "\u2028", ". ", ", ",
}

// variedTexts mixes prose and code in many scripts with what trips tokenizers up: runs, odd spaces, any character at
// all and, if t is not nil, its own words and added tokens.
func variedTexts(t *Tokenizer, n int) []string {
	r := rand.New(rand.NewPCG(1, 2))
	pick := func(list []string) string { return list[r.IntN(len(list))] }
	added := []string{"[MASK]", "</s>", "<|", "<0x41>"}
	for id := int32(0); t != nil && int(id) < t.Size(); id++ {
		if t.added.byID[id] != nil {
			added = append(added, t.Token(id))
		}
	}
	texts := append([]string{""}, append(sentences[:len(sentences):len(sentences)], gaps...)...)
	for len(texts) < n {
		var b strings.Builder
		for range 1 + r.IntN(10) {
			sentence := []rune(pick(sentences))
			start := r.IntN(len(sentence))
			switch kind := r.IntN(12); {
			case kind == 0:
				b.WriteString(pick(added))
			case kind == 1:
				b.WriteString(strings.Repeat(string(sentence[start]), 1+r.IntN(1<<r.IntN(8))))
			case kind == 2:
				anywhere := r.Int32N(1 << (8 + r.IntN(10)))
				if utf8.ValidRune(anywhere) {
					b.WriteRune(anywhere)
				}
			case kind == 3:
				b.WriteString(strings.ToUpper(string(sentence[start:])))
			case kind < 7 && t != nil:
				b.WriteString(t.Decode([]int32{r.Int32N(int32(t.Size())), r.Int32N(int32(t.Size()))}))
			default:
				b.WriteString(string(sentence[start : start+r.IntN(len(sentence)-start+1)]))
			}
			b.WriteString(pick(gaps))
		}
		texts = append(texts, strings.TrimSuffix(b.String(), " "))
	}
	return texts[:n]
}
