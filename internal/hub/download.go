package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The headers in which the hub describes a file that it redirects to.
const linkedHash, linkedSize = "X-Linked-Etag", "X-Linked-Size"

// A large file is named by its SHA-256, and a small one by git's SHA-1.
var hashPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// A download is one file on its way into the cache.
type download struct {
	*Client
	address, hash string
	state         Progress
	partial       *os.File
}

// fetch brings one file into the snapshot.
func (s *Snapshot) fetch(ctx context.Context, file string) error {
	c := s.client
	d := &download{Client: c, state: Progress{File: file}}
	d.address = c.address(strings.Split(s.Name.Repo+"/resolve/"+s.Commit+"/"+file, "/")...)
	if err := c.retry(ctx, func() (bool, error) { return false, d.describe(ctx) }); err != nil {
		return err
	}
	waited := false
	lock, err := s.cache.lock(ctx, d.hash, func() {
		waited = true
		c.report(Progress{File: file, Size: d.state.Size, Waiting: true})
	})
	if err != nil {
		return err
	}
	defer lock.Close()

	blob, pointer := s.cache.blob(d.hash), s.cache.pointer(s.Commit, file)
	if !exists(blob) && !exists(pointer) {
		waited = false
		if err := d.save(ctx, blob); err != nil {
			return err
		}
	}
	if err := link(blob, pointer, c.symlinks); err != nil || !waited {
		return err
	}
	info, err := os.Stat(pointer)
	if err == nil {
		c.report(Progress{File: file, Done: info.Size(), Size: info.Size()})
	}
	return err
}

// describe asks for the file's hash and size.
func (d *download) describe(ctx context.Context) error {
	ctx, cancel := d.withAnswerTimeout(ctx)
	defer cancel()
	response, err := d.request(ctx, http.MethodHead, d.address, 0)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	tag := cmp.Or(response.Header.Get(linkedHash), response.Header.Get("ETag"))
	d.hash = strings.Trim(strings.TrimPrefix(tag, "W/"), `"`)
	if !hashPattern.MatchString(d.hash) {
		return fmt.Errorf("%s gave no hash to check the file by: its ETag is %.80q", d.endpoint.Host, tag)
	}
	d.state.Size, err = strconv.ParseInt(response.Header.Get(linkedSize), 10, 64)
	if err != nil {
		d.state.Size = response.ContentLength
	}
	return nil
}

var errDamaged = errors.New("the download does not have the hash that the hub gave, and was discarded")

// save downloads what is missing of the blob, checks it, and puts it in place.
func (d *download) save(ctx context.Context, blob string) (err error) {
	d.partial, err = os.OpenFile(blob+".incomplete", os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return err
	}
	d.state.Done, err = d.partial.Seek(0, io.SeekEnd)
	if err == nil {
		err = d.complete(ctx)
	}
	if errors.Is(err, errDamaged) { // What an earlier try left may be at fault.
		err = d.restart()
		if err == nil {
			err = d.complete(ctx)
		}
	}
	if err == nil {
		err = d.partial.Sync()
	}
	err = errors.Join(err, d.partial.Close())
	if err == nil {
		return os.Rename(d.partial.Name(), blob)
	}
	if errors.Is(err, errDamaged) || d.state.Done == 0 {
		return errors.Join(err, os.Remove(d.partial.Name()))
	}
	return err
}

func (d *download) restart() error {
	d.state.Done = 0
	return d.partial.Truncate(0)
}

// complete downloads the rest of the file, and checks the whole.
func (d *download) complete(ctx context.Context) error {
	d.report(d.state)
	furthest := d.state.Done
	err := d.retry(ctx, func() (gained bool, err error) {
		if d.state.Size < 0 || d.state.Done < d.state.Size {
			err = d.receive(ctx)
		}
		gained, furthest = d.state.Done > furthest, max(furthest, d.state.Done)
		return gained, err
	})
	if err != nil {
		return err
	}
	sum := sha256.New()
	if len(d.hash) == 2*sha1.Size {
		sum = sha1.New()
		fmt.Fprintf(sum, "blob %d\x00", d.state.Done)
	}
	if _, err := io.Copy(sum, io.NewSectionReader(d.partial, 0, d.state.Done)); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != d.hash {
		return errDamaged
	}
	if d.state.Size != d.state.Done {
		d.state.Size = d.state.Done
		d.report(d.state)
	}
	return nil
}

// receive makes one request for the rest of the file, and appends what comes.
func (d *download) receive(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(d.stallTimeout, func() {
		cancel(fmt.Errorf("nothing came for %v (HF_HUB_DOWNLOAD_TIMEOUT)", d.stallTimeout))
	})
	defer stall.Stop()

	response, err := d.request(ctx, http.MethodGet, d.address, d.state.Done)
	refused, _ := errors.AsType[statusError](err)
	if refused.status == http.StatusRequestedRangeNotSatisfiable { // There is no more, so the hash decides.
		return nil
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent {
		if err := d.restart(); err != nil {
			return err
		}
	}
	buffer := make([]byte, 256<<10)
	for {
		stall.Reset(d.stallTimeout)
		n, err := response.Body.Read(buffer)
		stall.Stop()
		if d.state.Size >= 0 && d.state.Done+int64(n) > d.state.Size {
			return errDamaged
		}
		if n > 0 {
			if _, err := d.partial.WriteAt(buffer[:n], d.state.Done); err != nil {
				return err
			}
			d.state.Done += int64(n)
			d.report(d.state)
		}
		switch {
		case err == io.EOF && d.state.Done < d.state.Size:
			return d.broken(ctx, io.ErrUnexpectedEOF)
		case err == io.EOF:
			return nil
		case err != nil:
			return d.broken(ctx, err)
		}
	}
}
