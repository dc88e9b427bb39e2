package tokenizer

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxMacroDepth = 100
	// A template may take this many turns of loops and calls of macros, and maxStepsPerMessage more for each message.
	maxTemplateSteps   = 1 << 20
	maxStepsPerMessage = 1 << 10
)

// A chatTemplate is a compiled Jinja template that lays out a conversation.
type chatTemplate struct {
	place    string // where it came from
	compiled *jinja.Template
	texts    []any // the text between its tags
}

func compileChatTemplate(place, source string) (t *chatTemplate, err error) {
	defer explain(place, &err)
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("the template is empty")
	}
	rewritten, texts, err := rewriteTemplate(source)
	if err != nil {
		return nil, err
	}
	compiled, err := jinja.Compile(rewritten)
	if err != nil {
		return nil, err
	}
	return &chatTemplate{place, compiled, texts}, nil
}

// explain, when deferred, names the template in an error. Package jinja panics on some values of the wrong type.
func explain(place string, err *error) {
	fault := recover()
	if fault != nil {
		*err = fmt.Errorf("%v", fault)
	}
	if *err != nil {
		*err = fmt.Errorf("%s: %w", place, *err)
	}
}

// A span is a range of bytes in a text.
type span struct{ start, end int }

func (t *chatTemplate) render(variables map[string]jinja.Value, messages []Message, prompt bool) (
	text string, generated []span, err error,
) {
	defer explain(t.place, &err)
	list := make([]jinja.Value, len(messages))
	for i, m := range messages {
		list[i] = jinja.NewDict()
		list[i].AsDict().Set("role", jinja.NewString(m.Role))
		list[i].AsDict().Set("content", jinja.NewString(m.Content))
	}
	scope := limits(maxTemplateSteps + maxStepsPerMessage*len(messages))
	maps.Copy(scope, variables)
	scope["messages"], scope["add_generation_prompt"] = jinja.NewList(list), jinja.NewBool(prompt)
	m := newMarker()
	scope[openName], scope[closeName] = jinja.NewString(m.of(0)), jinja.NewString(m.of(1))
	scope[textsName], scope[splitName] = jinja.FromGoValue(t.texts), jinja.NewCallable("split", pythonSplit)

	text, err = t.compiled.RenderValues(scope)
	if err != nil {
		return "", nil, err
	}
	text = m.remove(text, func(n, at int) {
		if n == 0 {
			generated = append(generated, span{at, at})
		} else if len(generated) > 0 {
			generated[len(generated)-1].end = at
		}
	})
	return text, generated, nil
}

// limits returns the functions that stop a template which would never end.
func limits(most int) map[string]jinja.Value {
	steps, depth := 0, 0
	take := func(n, deeper int) error {
		steps, depth = steps+n, depth+deeper
		if steps > most || depth > maxMacroDepth {
			return fmt.Errorf("the limit is %d steps, with macros nested %d deep", most, maxMacroDepth)
		}
		return nil
	}
	counter := func(deeper int) jinja.Value {
		return jinja.NewCallable("count", func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
			return jinja.NewString(""), take(1, deeper)
		})
	}
	countedRange := func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		bounds := [3]int64{0, 0, 1} // start, stop, stride
		if len(args) == 1 {
			args = []jinja.Value{jinja.NewInt(0), args[0]}
		}
		for i, arg := range args {
			if i == len(bounds) || !arg.IsInt() {
				return jinja.None(), fmt.Errorf("range takes up to three whole numbers, not %v", jinja.NewList(args))
			}
			bounds[i] = arg.AsInt()
		}
		var items []jinja.Value
		for i := bounds[0]; bounds[2] >= 0 && i < bounds[1] || bounds[2] < 0 && i > bounds[1]; i += bounds[2] {
			if err := take(1, 0); err != nil {
				return jinja.None(), err
			}
			items = append(items, jinja.NewInt(i))
		}
		return jinja.NewList(items), nil
	}
	return map[string]jinja.Value{
		stepName: counter(0), enterName: counter(1), leaveName: counter(-1),
		"range": jinja.NewCallable("range", countedRange),
	}
}

// pythonSplit is str.split, as a filter.
func pythonSplit(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	args = append(args, jinja.Undefined(), jinja.Undefined())
	text, separator, limit := args[0], args[1], args[2]
	if named["sep"].IsString() {
		separator = named["sep"]
	}
	if named["maxsplit"].IsInt() {
		limit = named["maxsplit"]
	}
	var parts []string
	switch {
	case !text.IsString():
		return jinja.None(), fmt.Errorf("split needs a string, not %.40v", text)
	case separator.IsString() && limit.IsInt() && limit.AsInt() >= 0:
		parts = strings.SplitN(text.AsString(), separator.AsString(), int(min(limit.AsInt(), maxText))+1)
	case separator.IsString():
		parts = strings.Split(text.AsString(), separator.AsString())
	case limit.IsInt():
		return jinja.None(), fmt.Errorf("split with a limit and no separator is %w", errUnsupported)
	default:
		parts = strings.Fields(text.AsString())
	}
	list := make([]jinja.Value, len(parts))
	for i, part := range parts {
		list[i] = jinja.NewString(part)
	}
	return jinja.NewList(list), nil
}

// templateValue converts by way of JSON, so that structs and raw JSON keep the order of their keys.
func templateValue(value any) (jinja.Value, error) {
	raw, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return jinja.None(), err
	}
	return readValue(jsontext.NewDecoder(bytes.NewReader(raw)))
}

func readValue(d *jsontext.Decoder) (jinja.Value, error) {
	token, err := d.ReadToken()
	if err != nil {
		return jinja.None(), err
	}
	kind := token.Kind()
	switch kind {
	case 'n':
		return jinja.None(), nil
	case 't', 'f':
		return jinja.NewBool(token.Bool()), nil
	case '"':
		return jinja.NewString(token.String()), nil
	case '0':
		whole, err := strconv.ParseInt(token.String(), 10, 64)
		if err == nil {
			return jinja.NewInt(whole), nil
		}
		fraction, err := strconv.ParseFloat(token.String(), 64)
		return jinja.NewFloat(fraction), err
	}
	var items []jinja.Value
	for d.PeekKind() != ']' && d.PeekKind() != '}' {
		item, err := readValue(d)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	_, err = d.ReadToken()
	if kind == '[' {
		return jinja.NewList(items), err
	}
	dict := jinja.NewDict()
	for i := 0; i < len(items); i += 2 {
		dict.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return dict, err
}

// A marker is put in a template's output, with a number, to find a place in it. It is random, so no message has it,
// and all digits, so no change of case or escaping alters it.
type marker string

const markerDigits = 9 // of the number

func newMarker() marker {
	digits := make([]byte, 32)
	_, _ = rand.Read(digits) // It never fails.
	for i, b := range digits {
		digits[i] = '0' + b%9
	}
	return "9" + marker(digits) // With its only 9 at the start, it cannot overlap itself.
}

func (m marker) of(n int) string { return fmt.Sprintf("%s%0*d", m, markerDigits, n) }

// remove returns a text without its markers, and calls found with the number of each and its place in that result.
func (m marker) remove(text string, found func(n, at int)) string {
	var b strings.Builder
	for {
		before, after, marked := strings.Cut(text, string(m))
		b.WriteString(before)
		if !marked || len(after) < markerDigits {
			return b.String()
		}
		n, err := strconv.Atoi(after[:markerDigits])
		if err == nil {
			found(n, b.Len())
		}
		text = after[markerDigits:]
	}
}
