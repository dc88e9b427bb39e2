package serve

import (
	"bytes"
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// params are the members of a JSON object that have not been read yet. One that is null counts as left out.
type params struct {
	path    string // of the object in the body, such as "messages[2]."
	members map[string]jsontext.Value
	err     error // the first fault
}

func parseParams(text []byte, path string) (*params, error) {
	p := &params{path: path}
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &p.members)
	if err != nil {
		return nil, badRequest("", "%s must be a JSON object: %.200v", cmp.Or(path, "the body"), err)
	}
	if path != "" {
		p.path += "."
	}
	maps.DeleteFunc(p.members, func(_ string, value jsontext.Value) bool { return value.Kind() == 'n' })
	return p, nil
}

func (p *params) require(ok bool, name, format string, args ...any) {
	if !ok && p.err == nil {
		p.err = badRequest(p.path+name, "%s "+format, append([]any{p.path + name}, args...)...)
	}
}

// as reads a member if it is a T, and otherwise leaves it.
func as[T any](p *params, name string) *T {
	var value T
	if json.Unmarshal(p.members[name], &value, json.RejectUnknownMembers(true)) != nil {
		return nil
	}
	delete(p.members, name)
	return &value
}

var forms = map[reflect.Kind]string{
	reflect.String: "a string", reflect.Bool: "true or false", reflect.Int: "a whole number",
	reflect.Int64: "a whole number", reflect.Float64: "a number", reflect.Slice: "an array", reflect.Map: "an object",
}

// optional reads a member that must be a T, if it is there.
func optional[T any](p *params, name string) *T {
	value := as[T](p, name)
	p.require(p.members[name] == nil, name, "must be %s", forms[reflect.TypeFor[T]().Kind()])
	return value
}

// bounded is [optional] for a number in a range.
func bounded[T int | float64](p *params, name string, low, high T) *T {
	value := optional[T](p, name)
	p.require(value == nil || low <= *value && *value <= high, name, "must be from %v to %v", low, high)
	return value
}

func (p *params) flag(name string) bool { return *cmp.Or(optional[bool](p, name), new(false)) }

// texts reads a string, or an array of them.
func (p *params) texts(name string) (texts []string) {
	if one := as[string](p, name); one != nil {
		return []string{*one}
	}
	many := *cmp.Or(as[[]*string](p, name), new([]*string))
	p.require(p.members[name] == nil && !slices.Contains(many, nil), name, "must be a string, or an array of strings")
	for _, text := range many {
		texts = append(texts, *cmp.Or(text, new("")))
	}
	return texts
}

// tokens reads an array of ids, or returns nil.
func (p *params) tokens(name string) (ids []int32) {
	for _, id := range *cmp.Or(as[[]*int32](p, name), new([]*int32)) {
		if id == nil {
			return nil
		}
		ids = append(ids, *id)
	}
	return ids
}

// done returns the first fault. A member that is left is one, unless it has the value at which it asks for nothing.
func (p *params) done(neutral map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(p.members)) {
		want, known := neutral[name]
		p.require(known, name, "is not supported")
		value := p.members[name]
		err := value.Canonicalize()
		p.require(err == nil && string(value) == want, name, "is supported only as %s", want)
	}
	return p.err
}

// nested reads an object inside this one.
func (p *params) nested(text jsontext.Value, path string, neutral map[string]string, read func(*params)) {
	inner, err := parseParams(text, p.path+path)
	if err == nil {
		read(inner)
		err = inner.done(neutral)
	}
	p.err = cmp.Or(p.err, err)
}
