package checkpoint

import (
	"cmp"
	"fmt"
	"hash"
	"strings"

	"github.com/kiln/kiln/internal/format/jsondiff"
)

// Sampled is how many bytes of a run's features or pixels go into a digest, so that a run on many starts soon.
const Sampled = 256 << 20

// Digest returns a hash as text that is short enough for a message.
func Digest(h hash.Hash) string { return fmt.Sprintf("%x", h.Sum(nil)[:8]) }

// Claim is an identity for train.OpenCheckpoints, with what the command adds to the rules of the public API.
type Claim struct {
	Identity any
	// SinceVersion2 lists the paths of the fields that a checkpoint of version 1 lacks, and is not held to.
	SinceVersion2 []string
	// Overwrite starts a new run in a folder whose checkpoints have another identity.
	Overwrite bool
}

// OtherRun is the error for a folder whose checkpoints have another identity.
type OtherRun struct {
	Dir     string
	Changes []Change
}

func (e *OtherRun) Error() string {
	var changes []string
	for _, c := range e.Changes {
		changes = append(changes, c.String())
	}
	return e.Explain(changes, "use another folder or remove "+e.Dir)
}

// Explain is the error's text, with other words for the changes and for how to start a new run.
func (e *OtherRun) Explain(changes []string, startAgain string) string {
	return fmt.Sprintf("%s belongs to a run with other options or data: %s. Change them back to continue that run; "+
		"for a new one, %s", e.Dir, strings.Join(changes, "; "), startAgain)
}

// Change is a field that differs. Its path has dots between the names, and its values are JSON or [NotSet].
type Change struct{ Path, Was, Now string }

// NotSet is the value of a field that is left out or null.
const NotSet = "not set"

func (c Change) String() string {
	return fmt.Sprintf("%s was %s and is now %s", cmp.Or(c.Path, "it"), c.Was, c.Now)
}

// Changes returns each field in which two identities differ. One that is left out equals one that is null, so that a
// later version may add options.
func Changes(before, now []byte) (changes []Change) {
	show := func(value string) string { return cmp.Or(strings.TrimPrefix(value, "null"), NotSet) }
	for _, c := range jsondiff.Changes(before, now) {
		if show(c.Was) != show(c.Now) {
			changes = append(changes, Change{c.Path, show(c.Was), show(c.Now)})
		}
	}
	return changes
}
