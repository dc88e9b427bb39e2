package hub

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/kiln/kiln/internal/format/atomicfile"
)

// A repoCache is one model's folder in the cache. All but the last two of its parts are as Python has them:
//
//	models--OWNER--NAME/refs/REVISION           the commit
//	models--OWNER--NAME/blobs/HASH              a file's contents
//	models--OWNER--NAME/snapshots/COMMIT/FILE   a link to its blob
//	.locks/models--OWNER--NAME/HASH.lock        held while a blob is downloaded and linked
//	models--OWNER--NAME/blobs/HASH.incomplete   as much of a blob as has come
//	models--OWNER--NAME/listings/COMMIT.json    all the files that the commit has
type repoCache struct{ root, folder string }

func newRepoCache(root, repo string) repoCache {
	return repoCache{root, "models--" + strings.ReplaceAll(repo, "/", "--")}
}

func (c repoCache) path(parts ...string) string {
	return filepath.Join(c.root, c.folder, filepath.Join(parts...))
}

func (c repoCache) snapshot(commit string) string      { return c.path("snapshots", commit) }
func (c repoCache) pointer(commit, file string) string { return c.path("snapshots", commit, file) }
func (c repoCache) blob(hash string) string            { return c.path("blobs", hash) }

// commit returns the commit that a revision last meant, or "".
func (c repoCache) commit(revision string) string {
	if commitPattern.MatchString(revision) {
		return revision
	}
	text, _ := os.ReadFile(c.path("refs", revision)) // What cannot be read is not cached.
	return string(commitPattern.Find(bytes.TrimSpace(text)))
}

// A listing lets an offline reader tell a file that the model lacks from one that was never downloaded.
type listing struct {
	Version int      `json:"version"`
	Files   []string `json:"files"`
}

const listingVersion = 1

// files returns the files of a commit: all of them if it has been listed, and otherwise those that are here.
func (c repoCache) files(commit string) (files []string, complete bool) {
	if commit == "" {
		return nil, false
	}
	var l listing
	text, _ := os.ReadFile(c.path("listings", commit+".json"))
	complete = json.Unmarshal(text, &l) == nil && l.Version == listingVersion
	if complete {
		return slices.DeleteFunc(l.Files, func(file string) bool { return !isLocal(file) }), true
	}
	_ = fs.WalkDir(os.DirFS(c.snapshot(commit)), ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, file)
		}
		return nil
	})
	return files, false
}

// record notes a commit's files, and that a revision means the commit.
func (c repoCache) record(revision, commit string, files []string) error {
	text, err := json.Marshal(listing{listingVersion, files})
	if err == nil {
		err = update(c.path("listings", commit+".json"), text)
	}
	if err == nil && revision != commit {
		err = update(c.path("refs", revision), []byte(commit))
	}
	return err
}

func update(path string, contents []byte) error {
	old, err := os.ReadFile(path)
	if err == nil && bytes.Equal(old, contents) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := w.Write(contents)
		return err
	})
}

// lock takes a blob's lock, calling waiting first if another holds it. The caller closes it.
func (c repoCache) lock(ctx context.Context, hash string, waiting func()) (*flock.Flock, error) {
	path := filepath.Join(c.root, ".locks", c.folder, hash+".lock")
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.MkdirAll(c.path("blobs"), 0o777)); err != nil {
		return nil, fmt.Errorf("the cache cannot be written, so set HF_HOME to another folder: %w", err)
	}
	lock := flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	return lock, err
}

// link puts a blob in a snapshot. Windows allows few users a symbolic link, and some file systems have no links.
func link(blob, pointer string, symbolic bool) error {
	if exists(pointer) {
		return nil
	}
	target, err := filepath.Rel(filepath.Dir(pointer), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(pointer), 0o777); err != nil {
		return err
	}
	_ = os.Remove(pointer) // It may be a link whose blob was deleted.
	if symbolic && os.Symlink(target, pointer) == nil || os.Link(blob, pointer) == nil {
		return nil
	}
	return os.Rename(blob, pointer)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
