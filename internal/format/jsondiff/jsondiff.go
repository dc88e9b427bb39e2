// Package jsondiff finds the places where two JSON values differ.
package jsondiff

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Change is a place that differs. Its path is as in "layers[2].width", and a value that is not there is "".
type Change struct{ Path, Was, Now string }

// Changes compares two values in compact form, and returns their differences in the order of the paths.
func Changes(before, now []byte) []Change { return changesAt("", before, now) }

func changesAt(path string, before, now json.RawMessage) (changes []Change) {
	if bytes.Equal(before, now) {
		return nil
	}
	old, fresh := members(before), members(now)
	if old == nil || fresh == nil || before[0] != now[0] {
		return []Change{{strings.TrimPrefix(path, "."), string(before), string(now)}}
	}
	all := maps.Clone(old)
	maps.Copy(all, fresh)
	for _, step := range slices.Sorted(maps.Keys(all)) {
		changes = append(changes, changesAt(path+step, old[step], fresh[step])...)
	}
	return changes
}

// members returns those of an object or a list, by what each adds to a path, and otherwise nil.
func members(value json.RawMessage) map[string]json.RawMessage {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	_, _ = json.Unmarshal(value, &fields), json.Unmarshal(value, &items) // at most one succeeds
	if fields == nil && items == nil {
		return nil
	}
	found := map[string]json.RawMessage{}
	for name, field := range fields {
		found["."+name] = field
	}
	for i, item := range items {
		found[fmt.Sprintf("[%d]", i)] = item
	}
	return found
}
