package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A Name is a model on the hub.
type Name struct {
	Repo     string // owner/name
	Revision string // a branch, a tag or a commit
}

const defaultRevision = "main"

// String returns the name as a user would write it.
func (n Name) String() string {
	if n.Revision == defaultRevision {
		return n.Repo
	}
	return n.Repo + "@" + n.Revision
}

var (
	repoPattern     = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)
	revisionPattern = regexp.MustCompile(`^[^\s\p{C}\\:?*]{1,255}$`)
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// Both parts become paths in the cache, where "--" stands for the slash.
func (n Name) valid() bool {
	return repoPattern.MatchString(n.Repo) && !strings.Contains(n.Repo, "--") && !strings.Contains(n.Repo, "..") &&
		revisionPattern.MatchString(n.Revision) && isLocal(n.Revision)
}

// isLocal reports whether a path with slashes names something inside a folder.
func isLocal(path string) bool {
	_, err := filepath.Localize(path)
	return err == nil && path != "."
}

// Resolve decides what a user means by a model's name, without the network. A path that exists is that path, and remote
// is false. Otherwise it is the hub's owner/name[@revision], unless the owner is a local folder, as in exp/dnn. That,
// and anything else, is a missing path: the error is [fs.ErrNotExist].
func Resolve(text string) (name Name, remote bool, err error) {
	_, err = os.Lstat(text)
	if err == nil {
		_, err = os.Stat(text) // A broken link is a missing path.
		return Name{}, false, err
	}
	repo, revision, pinned := strings.Cut(text, "@")
	if !pinned {
		revision = defaultRevision
	}
	name = Name{repo, revision}
	if !name.valid() {
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%q: %w, and a model on the hub is named owner/name[@revision]", text, fs.ErrNotExist)
		}
		return Name{}, false, err
	}
	owner, _, _ := strings.Cut(repo, "/")
	info, err := os.Stat(owner)
	if err == nil && info.IsDir() {
		_, err = os.Stat(text)
		return Name{}, false, fmt.Errorf("%w (%s is a folder here, so the hub was not asked)", err, owner)
	}
	return name, true, nil
}
