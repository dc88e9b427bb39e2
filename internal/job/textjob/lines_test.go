package textjob

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// Lines must be the same however the reads fall, and each must parse or be refused.
func FuzzLines(f *testing.F) {
	for _, seed := range []string{"", "a", "a\r\n\r\nb\r", "\r\r\n\n", "a\r\n", `"a"` + "\n" + `["b", "c"]` + "\n[1]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var want []string
		for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
			want = append(want, strings.TrimSuffix(line, "\n"))
		}
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			var got []string
			scanner := bufio.NewScanner(r)
			scanner.Buffer(nil, maxLine)
			scanner.Split(anyLineEnd())
			for scanner.Scan() {
				got = append(got, scanner.Text())
			}
			if !slices.Equal(got, want) {
				t.Fatalf("the lines are %q, want %q", got, want)
			}
		}
		for _, line := range want {
			if texts, err := (&inputFlags{JSONL: true}).parse(line); err == nil && len(texts) != 1 && len(texts) != 2 {
				t.Errorf("%q gave %q", line, texts)
			}
		}
	})
}
