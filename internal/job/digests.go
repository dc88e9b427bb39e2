package job

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/checkpoint"
)

// DigestsFile holds the [Digests] of a run's folder.
const DigestsFile = "digests.json"

const digestsVersion = 1

// Digests tie a model's file to the run that saved it, and to its companions.
type Digests struct {
	Version int    `json:"version"`
	Saved   *Saved `json:"saved,omitempty"` // nil if no run has recorded the folder's model
	Next    *Saved `json:"next,omitempty"`  // is being written, so after a kill the folder may hold either
}

// Saved is a model, and what was saved with it.
type Saved struct {
	Run     string            `json:"run"`               // the digest of its identity
	Files   map[string]string `json:"files"`             // their digests, by name
	Implied []string          `json:"implied,omitempty"` // see [Task]
}

// ReadDigests returns those of a folder, which are empty if it has none.
func ReadDigests(dir string) (d Digests, _ error) {
	path := filepath.Join(dir, DigestsFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return d, nil
	} else if err != nil {
		return d, err
	}
	err = json.Unmarshal(text, &d)
	switch {
	case d.Version > digestsVersion:
		return Digests{}, fmt.Errorf("%s has version %d, and this kiln reads up to %d", path, d.Version, digestsVersion)
	case err != nil:
		return Digests{}, fmt.Errorf("%s is damaged, and can be removed: %w", path, err)
	}
	return d, nil
}

// Of returns what was saved with the model that has a name and a digest, or nil.
func (d Digests) Of(model, digest string) *Saved {
	for _, s := range []*Saved{d.Next, d.Saved} {
		if s != nil && digest != "" && s.Files[model] == digest {
			return s
		}
	}
	return nil
}

func (d Digests) write(dir string) error {
	d.Version = digestsVersion
	return atomicfile.Replace(atomicfile.File{
		Path: filepath.Join(dir, DigestsFile), Fill: func(w io.Writer) error { return json.NewEncoder(w).Encode(d) },
	})
}

// with returns a copy that has one more file.
func (s Saved) with(name, digest string) *Saved {
	files := map[string]string{name: digest}
	maps.Copy(files, s.Files)
	s.Files = files
	return &s
}

func digestOf(contents []byte) string {
	hash := sha256.New()
	hash.Write(contents)
	return checkpoint.Digest(hash)
}

// FileDigest returns the digest of a regular file, or "" if it cannot be read.
func FileDigest(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return ""
	}
	return checkpoint.Digest(hash)
}

// announce records a model before it is written, and keeps the record of the one that is there.
func (f *folder) announce(next *Saved) error {
	d, _ := ReadDigests(f.Out) // the run replaces a damaged file
	if d.Next != nil && d.Of(f.about.Model, FileDigest(f.model)) == d.Next {
		d.Saved = d.Next
	}
	if d.Saved == nil && f.replacesNetwork { // its companions will change before it does
		d.Saved = &Saved{Files: map[string]string{f.about.Model: FileDigest(f.model)}}
		for _, name := range f.about.Companions {
			d.Saved.Files[name] = FileDigest(f.path(name))
		}
		for _, name := range next.Implied {
			if d.Saved.Files[name] == next.Files[name] {
				d.Saved.Implied = append(d.Saved.Implied, name)
			}
		}
	}
	d.Next = next
	return d.write(f.Out)
}
