package tokenizer

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// A template says where the texts go among the special tokens of a model's input.
type template []slot

type slot struct {
	text    int // 0 or 1, or special
	special []int32
	typeID  int32
}

const special = -1

func fixed(typeID int32, ids ...int32) slot { return slot{text: special, special: ids, typeID: typeID} }

func (t *Tokenizer) assemble(form template, texts [2][]int32, options []EncodeOption) (Encoding, error) {
	var o encodeOptions
	for _, option := range options {
		if option != nil {
			option(&o)
		}
	}
	if o.bare {
		form = slices.DeleteFunc(slices.Clone(form), func(s slot) bool { return s.text == special })
	}
	around := 0
	for _, s := range form {
		around += len(s.special)
	}
	var e Encoding
	if o.truncate {
		if o.most <= around {
			return e, fmt.Errorf("a limit of %d tokens leaves no room for text beside %d special tokens",
				o.most, around)
		}
		for i, keep := range share(o.most-around, len(texts[0]), len(texts[1])) {
			cut := len(texts[i]) - keep
			e.Cut += cut
			if t.cutEnd {
				texts[i] = texts[i][:keep]
			} else {
				texts[i] = texts[i][cut:]
			}
		}
	}
	size := around + len(texts[0]) + len(texts[1])
	e.IDs, e.TypeIDs = make([]int32, 0, size), make([]int32, 0, size)
	for _, s := range form {
		ids := s.special
		if s.text != special {
			ids = texts[s.text]
		}
		e.IDs = append(e.IDs, ids...)
		for range ids {
			e.TypeIDs = append(e.TypeIDs, s.typeID)
		}
	}
	return e, nil
}

// share divides room between texts of a and b tokens. The shorter has up to half, and the other the rest.
func share(room, a, b int) [2]int {
	if a > b {
		b = min(b, room/2)
		return [2]int{min(a, room-b), b}
	}
	a = min(a, room/2)
	return [2]int{a, min(b, room-a)}
}

// readTemplates reads "post_processor".
func (t *Tokenizer) readTemplates(config jsontext.Value) error {
	steps, err := readSteps("post_processor", "processors", config)
	if err != nil {
		return err
	}
	a, b := slot{text: 0}, slot{text: 1, typeID: 1}
	t.single, t.pair = template{a}, template{a, b}
	found := false
	for _, s := range steps {
		s.ignore("trim_offsets", "add_prefix_space", "use_regex") // they change only the tokens' offsets
		switch s.kind {
		case "ByteLevel":
		case "BertProcessing":
			cls, sep := readMarker(s, "cls"), readMarker(s, "sep")
			t.single = template{fixed(0, cls), a, fixed(0, sep)}
			t.pair = template{fixed(0, cls), a, fixed(0, sep), b, fixed(1, sep)}
		case "RobertaProcessing":
			cls, sep := readMarker(s, "cls"), readMarker(s, "sep")
			t.single = template{fixed(0, cls), a, fixed(0, sep)}
			t.pair = template{fixed(0, cls), a, fixed(0, sep, sep), {text: 1}, fixed(0, sep)}
		case "TemplateProcessing":
			specials := optional(s, "special_tokens", map[string]templateToken{})
			t.single, t.pair = readTemplate(s, "single", 1, specials), readTemplate(s, "pair", 2, specials)
		default:
			s.unsupported()
		}
		if found && s.kind != "ByteLevel" {
			s.fail(fmt.Errorf("a second template is %w", errUnsupported))
		}
		found = found || s.kind != "ByteLevel"
		if err := s.done(); err != nil {
			return err
		}
	}
	for _, s := range slices.Concat(t.single, t.pair) {
		for _, id := range s.special {
			if t.Token(id) == "" {
				return fmt.Errorf("post_processor: no token has the id %d", id)
			}
		}
	}
	return nil
}

// readMarker reads a token and its id, as in ["[SEP]", 102].
func readMarker(s *step, name string) int32 {
	id, ok := required[[2]any](s, name)[1].(float64)
	if !ok || id != float64(int32(id)) {
		s.fail(fmt.Errorf("%q must be a token and its id", name))
	}
	return int32(id)
}

type templateToken struct {
	IDs []int32 `json:"ids"`
}

func readTemplate(s *step, name string, texts int, specials map[string]templateToken) (form template) {
	type item struct {
		ID     string `json:"id"`
		TypeID int32  `json:"type_id"`
	}
	var uses [2]int
	for _, entry := range required[[]struct{ Sequence, SpecialToken item }](s, name) {
		token, isSpecial := specials[entry.SpecialToken.ID]
		text := slices.Index([]string{"A", "B"}[:texts], entry.Sequence.ID)
		switch {
		case text >= 0:
			form = append(form, slot{text: text, typeID: entry.Sequence.TypeID})
			uses[text]++
		case isSpecial:
			form = append(form, fixed(entry.SpecialToken.TypeID, token.IDs...))
		default:
			s.fail(fmt.Errorf("%q names %q, which is none of its texts or special_tokens",
				name, entry.Sequence.ID+entry.SpecialToken.ID))
		}
	}
	if uses != [2]int{1, texts - 1} {
		s.fail(fmt.Errorf("%q must have each text once", name))
	}
	return form
}
