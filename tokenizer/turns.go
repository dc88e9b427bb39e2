package tokenizer

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const assistantRole = "assistant"

// findTurns returns where the assistant's turns are in text, which is the messages as a template lays them out.
//
// It renders them again with a marker at the end of each turn, and of the message before it. A turn starts after what
// a prompt would put behind that message. Rendering each beginning of the conversation would not do: it takes quadratic
// time, and templates treat the last turn differently, such as by keeping only its reasoning.
func (t *Tokenizer) findTurns(render renderer, messages []Message, text string) (turns []span, err error) {
	m, marked := newMarker(), slices.Clone(messages)
	for i, message := range messages {
		if message.Role == assistantRole || i+1 < len(messages) && messages[i+1].Role == assistantRole {
			content := trimRight(message.Content) // The template may trim it.
			marked[i].Content = content + m.of(i) + message.Content[len(content):]
		}
	}
	// locate renders the first n messages, and returns where the content of each that is marked ends.
	locate := func(n int, prompt bool) (text string, ends map[int]int, err error) {
		text, _, err = render(marked[:n], prompt)
		ends = map[int]int{}
		return m.remove(text, func(i, at int) { ends[i] = at }), ends, err
	}
	again, ends, err := locate(len(messages), false)
	if err != nil {
		return nil, err
	}

	openings := map[string]string{} // by the role of the message before
	for i, message := range messages {
		if message.Role != assistantRole {
			continue
		}
		end, found := ends[i]
		if !found || again != text {
			return nil, fmt.Errorf("message %d cannot be found in what the chat template makes of it: "+
				"put {%% generation %%} and {%% endgeneration %%} around the assistant's turns in the template", i+1)
		}
		start := len(strings.TrimSuffix(text[:end], strings.TrimSpace(message.Content)))
		before, found := ends[i-1]
		if found && before <= end {
			role := messages[i-1].Role
			_, known := openings[role]
			if !known {
				prompt, promptEnds, err := locate(i, true)
				if err != nil {
					return nil, err
				}
				openings[role] = prompt[promptEnds[i-1]:]
			}
			start = min(start, before+openingSize(openings[role], text[before:end]))
		}
		turns = append(turns, span{start, end + t.closingSize(text[end:])})
	}
	return turns, nil
}

// openingSize returns how much of a text is the opening of a turn. A prompt may open with more than a past turn has.
func openingSize(opening, text string) int {
	size := commonPrefix([]byte(opening), []byte(text))
	for size > 0 && size < len(text) && !utf8.RuneStart(text[size]) {
		size--
	}
	return size
}

// closingSize returns the length of the added token that a text starts with, with any space before it, or 0.
func (t *Tokenizer) closingSize(text string) (size int) {
	rest := trimLeft(text)
	for content := range t.added.byContent {
		if strings.HasPrefix(rest, content) {
			size = max(size, len(text)-len(rest)+len(content))
		}
	}
	return size
}

// tokensWithin reports for each of a text's ids whether any of the token lies in one of the spans, which are in order.
func (t *Tokenizer) tokensWithin(spans []span, text string, ids []int32) ([]bool, error) {
	within := make([]bool, len(ids))
	a := aligner{tokenizer: t, text: text, ids: ids, anchors: []anchor{{}}}
	for _, s := range spans {
		if s.start >= s.end {
			continue
		}
		first, _, err := a.tokensBefore(s.start)
		if err != nil {
			return nil, err
		}
		end, between, err := a.tokensBefore(s.end)
		if err != nil {
			return nil, err
		}
		if !between {
			end++
		}
		for i := first; i < min(end, len(ids)); i++ {
			within[i] = true
		}
	}
	return within, nil
}

// An aligner finds which token is at a place in a text, by encoding up to that place and comparing. That spares every
// step of the pipeline from keeping offsets.
type aligner struct {
	tokenizer *Tokenizer
	text      string
	ids       []int32
	anchors   []anchor // places found to be between tokens, from which encoding may start again
}

type anchor struct{ offset, tokens int }

// Ending a text early changes at most about this many of its last tokens.
const unsettledTokens = 4

// tokensBefore returns how many tokens lie wholly before an offset, and whether the offset is between two.
func (a *aligner) tokensBefore(offset int) (n int, between bool, err error) {
	for ; ; a.anchors = a.anchors[:len(a.anchors)-1] {
		from := a.anchors[len(a.anchors)-1]
		if from.offset > offset {
			continue
		}
		part, err := a.tokenizer.tokenize(a.text[from.offset:offset], from.offset == 0)
		if err != nil {
			return 0, false, err
		}
		same := commonPrefix(part, a.ids[from.tokens:])
		if same == len(part) {
			a.anchors = append(a.anchors, anchor{offset, from.tokens + same})
			return from.tokens + same, true, nil
		}
		// A difference further back means that starting at this anchor changed the tokens, as a prefixed space does.
		if len(a.anchors) == 1 || same > 0 && len(part)-same <= unsettledTokens {
			return from.tokens + same, false, nil
		}
	}
}

func commonPrefix[T comparable](a, b []T) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
