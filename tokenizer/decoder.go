package tokenizer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A stage takes tokens, and passes them on rewritten. flush ends the text.
type stage struct {
	push  func(token string)
	flush func()
}

// A decoder makes a stage for one text.
type decoder func(next stage) stage

// readDecoders reads "decoder".
func (t *Tokenizer) readDecoders(raw jsontext.Value) error {
	steps, err := readSteps("decoder", "decoders", raw)
	if err != nil {
		return err
	}
	add := func(d decoder) { t.decoders = append(t.decoders, d) }
	if isNull(raw) {
		add(eachToken(spaceBetween))
	}
	// Once tokens are fused, later steps are defined on the whole text, which a stream has only in pieces.
	fused, growth := false, 1
	for _, s := range steps {
		worksOnPieces := false
		switch s.kind {
		case "Fuse":
			worksOnPieces = true
		case "ByteLevel":
			s.ignore("add_prefix_space", "trim_offsets", "use_regex")
			add(decodeByteLevel)
		case "ByteFallback":
			add(decodeByteFallback)
		case "WordPiece":
			add(decodeWordPiece(optional(s, "prefix", "##"), optional(s, "cleanup", true)))
		case "Metaspace":
			add(eachToken(readMetaspace(s).restoreSpaces))
		case "BPEDecoder":
			add(decodeSuffix(optional(s, "suffix", "</w>")))
		case "Replace":
			_, old := readPattern(s)
			content := s.insertion("content", "")
			if old == "" {
				s.fail(fmt.Errorf(`a "Regex" pattern is %w`, errUnsupported))
			} else if len(content) > len(old) {
				growth *= len(content)/len(old) + 1
			}
			if growth > maxInsertion {
				s.fail(fmt.Errorf("it can make a token over %d times as long", maxInsertion))
			}
			add(eachToken(func(token string, _ bool) string { return strings.ReplaceAll(token, old, content) }))
			worksOnPieces = utf8.RuneCountInString(old) == 1
		case "Strip":
			strip := stripper{s.character("content"), optional(s, "start", 0), optional(s, "stop", 0), fused}
			if strip.start < 0 || strip.stop < 0 {
				s.fail(errors.New(`"start" and "stop" cannot be negative`))
			}
			add(strip.decode)
			worksOnPieces = true
		default:
			s.unsupported()
		}
		if fused && !worksOnPieces {
			s.fail(fmt.Errorf("after a step that joins the tokens, it is %w", errUnsupported))
		}
		if err := s.done(); err != nil {
			return err
		}
		fused = fused || s.kind == "Fuse" || s.kind == "ByteLevel"
	}
	return nil
}

// eachToken makes a decoder that holds nothing back.
func eachToken(rewrite func(token string, first bool) string) decoder {
	return func(next stage) stage {
		first := true
		return stage{flush: next.flush, push: func(token string) {
			next.push(rewrite(token, first))
			first = false
		}}
	}
}

func spaceBetween(token string, first bool) string {
	if first {
		return token
	}
	return " " + token
}

func (m metaspace) restoreSpaces(token string, first bool) string {
	if first && m.prepend != "never" {
		return strings.ReplaceAll(token, m.mark, "")
	}
	return strings.ReplaceAll(token, m.mark, " ")
}

// closeUp lists, in the order they are tried, the spaces that English does not have.
var closeUp = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"}, {" 'm", "'m"},
	{" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}

func decodeWordPiece(prefix string, cleanup bool) decoder {
	return eachToken(func(token string, first bool) string {
		if !first && strings.HasPrefix(token, prefix) {
			token = token[len(prefix):]
		} else {
			token = spaceBetween(token, first)
		}
		for i := 0; cleanup && i < len(closeUp); i++ {
			token = strings.ReplaceAll(token, closeUp[i][0], closeUp[i][1])
		}
		return token
	})
}

// decodeSuffix turns the mark at the end of each word but the last into a space.
func decodeSuffix(suffix string) decoder {
	return func(next stage) stage {
		held := ""
		release := func(space string) {
			if held != "" {
				next.push(strings.ReplaceAll(held, suffix, space))
			}
		}
		return stage{
			push:  func(token string) { release(" "); held = token },
			flush: func() { release(""); next.flush() },
		}
	}
}

// A stripper drops up to start and stop of one character from the ends of each token, or of the whole text.
type stripper struct {
	char        string
	start, stop int
	wholeText   bool
}

func (s stripper) decode(next stage) stage {
	leading, held := s.start, 0
	return stage{flush: next.flush, push: func(text string) {
		if !s.wholeText {
			leading, held = s.start, 0
		}
		for ; leading > 0 && strings.HasPrefix(text, s.char); leading-- {
			text = text[len(s.char):]
		}
		if text != "" {
			leading = 0
		}
		text = strings.Repeat(s.char, held) + text
		for held = 0; held < s.stop && strings.HasSuffix(text, s.char); held++ {
			text = text[:len(text)-len(s.char)]
		}
		next.push(text)
	}}
}

func decodeByteLevel(next stage) stage {
	var pending byteBuffer
	return stage{
		push: func(token string) {
			before := len(pending)
			for _, r := range token {
				if int(r) >= len(letterBytes) || letterBytes[r] < 0 { // an added token, which is plain text
					pending = append(pending[:before], token...)
					break
				}
				pending = append(pending, byte(letterBytes[r]))
			}
			pending.release(next, false, false)
		},
		flush: func() { pending.release(next, true, false); next.flush() },
	}
}

func decodeByteFallback(next stage) stage {
	var pending byteBuffer
	return stage{
		push: func(token string) {
			b, isByte := parseByteToken(token)
			if isByte {
				pending = append(pending, b)
			}
			pending.release(next, !isByte, true)
			if !isByte {
				next.push(token)
			}
		},
		flush: func() { pending.release(next, true, true); next.flush() },
	}
}

func parseByteToken(token string) (b byte, ok bool) {
	if len(token) != len("<0x00>") || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	n, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(n), err == nil
}

// A byteBuffer holds bytes until they make characters.
type byteBuffer []byte

// release passes on the whole characters, and with all set whatever else remains. The start of a character that is
// never finished becomes one U+FFFD, or with perByte one for each of its bytes.
func (b *byteBuffer) release(next stage, all, perByte bool) {
	rest, text := *b, make([]byte, 0, 64)
	for len(rest) > 0 && (all || utf8.FullRune(rest)) {
		r, size := utf8.DecodeRune(rest)
		if r == utf8.RuneError && size == 1 && !perByte {
			for size < len(rest) && !utf8.FullRune(rest[:size+1]) {
				size++
			}
		}
		rest, text = rest[size:], utf8.AppendRune(text, r)
	}
	*b = append((*b)[:0], rest...)
	if len(text) > 0 {
		next.push(string(text))
	}
}
