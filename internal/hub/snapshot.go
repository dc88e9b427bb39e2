package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// A Snapshot is a model at one commit.
type Snapshot struct {
	Name   Name
	Commit string
	Dir    string // where fetched files are, under their own names
	// Stale is why the hub could not be asked, if this is the commit that the cache last saw. It is nil when offline.
	Stale error

	client *Client
	cache  repoCache
	files  []string // sorted
	listed bool     // the hub has just given the commit and the files
}

// Open asks the hub which commit a name means, and which files it has. It downloads none. It turns to the cache when
// offline, when the hub fails, and for a commit that it has listed before.
func (c *Client) Open(ctx context.Context, name Name) (*Snapshot, error) {
	if !name.valid() {
		return nil, fmt.Errorf("%q is not of the form owner/name[@revision]", name)
	}
	s := &Snapshot{Name: name, client: c, cache: newRepoCache(c.cache, name.Repo)}
	var complete bool
	s.Commit = s.cache.commit(name.Revision)
	s.files, complete = s.cache.files(s.Commit)
	cached := len(s.files) > 0

	var err error
	switch {
	case c.offline && !cached:
		err = fmt.Errorf("HF_HUB_OFFLINE is set, and the model is not in %s: %w", c.cache, fs.ErrNotExist)
	case c.offline, complete && s.Commit == name.Revision:
	case cached:
		s.Stale = s.list(ctx)
		err = ctx.Err()
	default:
		err = c.retry(ctx, func() (bool, error) { return false, s.list(ctx) })
	}
	if err != nil {
		return nil, fmt.Errorf("%v: %w", name, err)
	}
	slices.Sort(s.files)
	s.Dir = s.cache.snapshot(s.Commit)
	return s, nil
}

const maxListing = 64 << 20

// list sets the commit and the files from the hub, or fails and leaves them.
func (s *Snapshot) list(ctx context.Context) error {
	c := s.client
	ctx, cancel := c.withAnswerTimeout(ctx)
	defer cancel()
	owner, model, _ := strings.Cut(s.Name.Repo, "/")
	address := c.address("api", "models", owner, model, "revision", s.Name.Revision)
	response, err := c.request(ctx, http.MethodGet, address, 0)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxListing))
	if err != nil {
		return c.broken(ctx, err)
	}
	var info struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	if json.Unmarshal(body, &info) != nil || !commitPattern.MatchString(info.SHA) {
		return fmt.Errorf("%s sent no model's description within %d MiB: check HF_ENDPOINT and any proxy",
			c.endpoint.Host, maxListing>>20)
	}
	s.Commit, s.files, s.listed = info.SHA, nil, true
	for _, file := range info.Siblings {
		if isLocal(file.RFilename) {
			s.files = append(s.files, file.RFilename)
		}
	}
	return nil
}

// Files returns the paths of the model's files, with slashes, in order. If the hub has not been asked and only Python
// has downloaded the model, they are those in the cache.
func (s *Snapshot) Files() []string { return slices.Clone(s.files) }

// Has reports whether a file is among [Snapshot.Files].
func (s *Snapshot) Has(file string) bool {
	_, found := slices.BinarySearch(s.files, file)
	return found
}

const parallelDownloads = 4

// Fetch sees to it that the files are in s.Dir. For one that the model lacks, or that is not in the cache when offline,
// the error is [fs.ErrNotExist].
func (s *Snapshot) Fetch(ctx context.Context, files ...string) error {
	var missing []string
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		_, err := os.Stat(s.cache.pointer(s.Commit, file))
		switch {
		case err == nil && s.Has(file):
		case s.client.offline:
			return fmt.Errorf("%v: HF_HUB_OFFLINE is set, and %s is not in %s: %w", s.Name, file, s.Dir, fs.ErrNotExist)
		case !s.Has(file) && s.Stale != nil:
			return fmt.Errorf("%v: %s is not in the cache, and %w", s.Name, file, s.Stale)
		case !s.Has(file):
			return fmt.Errorf("%v: %s: %w", s.Name, file, fs.ErrNotExist)
		default:
			missing = append(missing, file)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for _, file := range missing {
		group.Go(func() error {
			if err := s.fetch(ctx, file); err != nil {
				return fmt.Errorf("%v: %s: %w", s.Name, file, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil || !s.listed || len(files) == 0 {
		return err
	}
	// Only now does the revision point here, so that after a failure the last commit is still found offline.
	err := s.cache.record(s.Name.Revision, s.Commit, s.files)
	if err != nil && len(missing) > 0 { // A cache that has all the files may be read-only.
		return fmt.Errorf("%v: %w", s.Name, err)
	}
	return nil
}
