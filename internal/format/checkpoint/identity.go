package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strings"
)

// Sampled is how many bytes of a run's data go into a digest, so that a run on a great deal of it starts soon.
const Sampled = 256 << 20

// Digest returns a hash as text that is short enough for a message.
func Digest(h hash.Hash) string { return fmt.Sprintf("%x", h.Sum(nil)[:8]) }

// OtherRun is the error for a folder whose checkpoints have another identity.
type OtherRun struct {
	Dir     string
	Changes []string
}

func (e *OtherRun) Error() string { return e.Explain("folder") }

// Explain is the error's text, with the user's word for where a run is kept.
func (e *OtherRun) Explain(place string) string {
	return fmt.Sprintf("%s belongs to a run with other options or data: %s. Change them back to continue that run; "+
		"for a new one, use another %s or remove %[1]s", e.Dir, strings.Join(e.Changes, "; "), place)
}

// Changes names each field in which two JSON values differ, as in "rate was 0.1 and is now 0.2".
func Changes(before, now []byte) (changes []string) { return changesIn("", before, now) }

func changesIn(name string, before, now json.RawMessage) (changes []string) {
	if bytes.Equal(before, now) {
		return nil
	}
	var old, fresh map[string]json.RawMessage
	if json.Unmarshal(before, &old) != nil || json.Unmarshal(now, &fresh) != nil || old == nil || fresh == nil {
		if show(before) == show(now) {
			return nil
		}
		return []string{fmt.Sprintf("%s was %s and is now %s", cmp.Or(name, "it"), show(before), show(now))}
	}
	fields := maps.Clone(old)
	maps.Copy(fields, fresh)
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		changes = append(changes, changesIn(strings.TrimPrefix(name+"."+field, "."), old[field], fresh[field])...)
	}
	return changes
}

// show makes a field that is left out equal to one that is null, so that a later version may add options.
func show(value json.RawMessage) string {
	if value == nil || string(value) == "null" {
		return "not set"
	}
	return string(value)
}
