package tokenizer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testing/hubtest"
)

// eachModel runs a benchmark on a real model of each kind.
func eachModel(b *testing.B, run func(b *testing.B, folder string, tok *Tokenizer)) {
	for _, repo := range []string{
		"sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/xlm-roberta-base",
	} {
		b.Run(filepath.Base(repo), func(b *testing.B) {
			folder := hubtest.Model(b, repo, Files)
			tok, err := Load(os.DirFS(folder))
			check(b, err)
			run(b, folder, tok)
		})
	}
}

func BenchmarkLoad(b *testing.B) {
	eachModel(b, func(b *testing.B, folder string, _ *Tokenizer) {
		for b.Loop() {
			_, err := Load(os.DirFS(folder))
			check(b, err)
		}
	})
}

func benchmarkEncode(b *testing.B, tok *Tokenizer, texts ...string) {
	b.SetBytes(int64(len(strings.Join(texts, ""))))
	for b.Loop() {
		for _, text := range texts {
			_, err := tok.Encode(text)
			check(b, err)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	eachModel(b, func(b *testing.B, _ string, tok *Tokenizer) { benchmarkEncode(b, tok, sentences...) })
}

// Time is linear in the text if the two sizes have the same speed.
func BenchmarkOneLongRun(b *testing.B) {
	eachModel(b, func(b *testing.B, _ string, tok *Tokenizer) {
		for _, unit := range []string{"a", "thekilncoolsovernight", "窑炉整夜冷却", " ", "\u0301\u0323", "🇳", "<"} {
			for _, size := range []int{1 << 16, 1 << 20} {
				b.Run(fmt.Sprintf("%+.3q/%d", unit, size), func(b *testing.B) {
					benchmarkEncode(b, tok, strings.Repeat(unit, size/len(unit)))
				})
			}
		}
	})
}

func BenchmarkWords(b *testing.B) {
	text := strings.Join(sentences, " ")
	regex, err := regexPattern(llama3Regex)
	check(b, err)
	for name, p := range map[string]pattern{"written": wordPatterns[llama3Regex], "regexp2": regex} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				check(b, p(text, func(int, int) {}))
			}
		})
	}
}

func BenchmarkStream(b *testing.B) {
	eachModel(b, func(b *testing.B, _ string, tok *Tokenizer) {
		e, err := tok.Encode(strings.Join(sentences, " "))
		check(b, err)
		s := tok.NewStream()
		for i := 0; b.Loop(); i++ {
			s.Add(e.IDs[i%len(e.IDs)])
		}
	})
}
