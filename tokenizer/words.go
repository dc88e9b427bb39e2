package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The regular expressions by which most byte-level models find words.
const (
	gpt2Regex   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Regex = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}` + llama3Ending
	qwen2Regex  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}` + llama3Ending

	llama3Ending = `| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// wordPatterns has those expressions written out in Go, which is several times as fast.
var wordPatterns = map[string]pattern{
	gpt2Regex:   everyWord(gpt2Word),
	llama3Regex: everyWord(func(text string) int { return llama3Word(text, 3) }),
	qwen2Regex:  everyWord(func(text string) int { return llama3Word(text, 1) }),
}

// everyWord makes a pattern of a function that gives the length of a text's first word.
func everyWord(word func(text string) int) pattern {
	return func(text string, found func(start, end int)) error {
		for at := 0; at < len(text); {
			start := at
			at += word(text[at:])
			found(start, at)
		}
		return nil
	}
}

func gpt2Word(text string) int {
	size := contraction(text, false)
	if size > 0 {
		return size
	}
	if text[0] == ' ' {
		size = 1
	}
	c, _ := classAt(text, size)
	if c == space || c == endOfText {
		return spaces(text, skip(text, 0, space))
	}
	return skip(text, size, c)
}

// llama3Word also serves Qwen, whose numbers have one digit to a word.
func llama3Word(text string, digits int) int {
	size := contraction(text, true)
	if size > 0 {
		return size
	}
	c, size := classAt(text, 0)
	next, nextSize := classAt(text, size)
	switch {
	case c == number:
		for ; digits > 1 && next == number; digits-- {
			size += nextSize
			next, nextSize = classAt(text, size)
		}
		return size
	case c == letter, next == letter && text[0] != '\r' && text[0] != '\n':
		return skip(text, size, letter)
	case c == other, next == other && text[0] == ' ':
		return len(text) - len(strings.TrimLeft(text[skip(text, size, other):], "\r\n"))
	}
	size = skip(text, 0, space)
	lastBreak := strings.LastIndexAny(text[:size], "\r\n")
	if lastBreak >= 0 {
		return lastBreak + 1
	}
	return spaces(text, size)
}

// contraction returns the length of an ending such as 'll at the start of a text, or 0.
func contraction(text string, anyCase bool) int {
	if text[0] != '\'' {
		return 0
	}
	for _, ending := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
		start := text[:min(len(text), len(ending))]
		if start == ending || anyCase && strings.EqualFold(start, ending) {
			return len(ending)
		}
	}
	if anyCase && strings.HasPrefix(text, "'ſ") { // the long s is a case of s
		return len("'ſ")
	}
	return 0
}

// spaces returns how much of a run of spaces is a word: the last of several goes with what follows.
func spaces(text string, run int) int {
	_, last := utf8.DecodeLastRuneInString(text[:run])
	if run == len(text) || run == last {
		return run
	}
	return run - last
}

type class uint8

const (
	other class = iota
	letter
	number
	space
	endOfText
)

func classAt(text string, at int) (c class, size int) {
	if at == len(text) {
		return endOfText, 0
	}
	r, size := utf8.DecodeRuneInString(text[at:])
	switch {
	case isLetter(r):
		return letter, size
	case unicode.IsSpace(r):
		return space, size
	case isNumber(r):
		return number, size
	}
	return other, size
}

// skip returns where a run of one class ends.
func skip(text string, at int, run class) int {
	for {
		c, size := classAt(text, at)
		if c != run {
			return at
		}
		at += size
	}
}
