package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Client reads one hub into one cache. [FromEnv] makes it.
type Client struct {
	// Progress, if set before the first download, is told of each file that is not in the cache yet. Its calls come one
	// at a time, and should be quick.
	Progress func(Progress)

	endpoint *url.URL
	cache    string
	token    string
	offline  bool
	symlinks bool

	answerTimeout time.Duration // for a question about a model or a file
	stallTimeout  time.Duration // for the next bytes of a download
	retryDelay    time.Duration // doubled after each try that brings nothing

	reporting sync.Mutex
}

// Progress is the state of one file's download.
type Progress struct {
	File    string
	Done    int64 // bytes, with those of an earlier try; it goes back if the file must start again
	Size    int64 // -1 until it is known; in the last report, the same as Done
	Waiting bool  // another process is downloading the file
}

func (c *Client) report(p Progress) {
	if c.Progress != nil {
		c.reporting.Lock()
		defer c.reporting.Unlock()
		c.Progress(p)
	}
}

// FromEnv returns a client that is set as Python's would be:
//
//   - HF_ENDPOINT is the hub's address.
//   - HF_HUB_CACHE is the cache. By default it is "hub" in HF_HOME, which is "huggingface" in XDG_CACHE_HOME or
//     ~/.cache.
//   - HF_TOKEN is the token. By default it is the file HF_TOKEN_PATH, or "token" in HF_HOME, which "hf auth login"
//     writes. HF_HUB_DISABLE_IMPLICIT_TOKEN turns off both.
//   - HF_HUB_OFFLINE keeps to the cache.
//   - HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT are the seconds to wait for an answer, and for more of a file.
//   - HF_HUB_DISABLE_SYMLINKS keeps symbolic links out of the cache.
func FromEnv() (*Client, error) {
	c := &Client{
		offline:       isSet("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"),
		symlinks:      !isSet("HF_HUB_DISABLE_SYMLINKS"),
		answerTimeout: seconds("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout:  seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
		retryDelay:    time.Second / 2,
	}
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, errors.New("HF_ENDPOINT must be an address that starts with https:// or http://")
	}
	c.endpoint = endpoint

	home := cmp.Or(getenv("HF_HOME"), filepath.Join(cmp.Or(getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	c.cache, err = expand(cmp.Or(getenv("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if err != nil {
		return nil, fmt.Errorf("there is no folder for downloads, so set HF_HOME: %w", err)
	}
	if !isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN") && !c.offline {
		c.token, err = readToken(cmp.Or(getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	}
	return c, err
}

func readToken(file string) (string, error) {
	token, source := getenv("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), "HF_TOKEN"
	file, noHome := expand(file)
	if token == "" && noHome == nil {
		text, err := os.ReadFile(file)
		// Where users share a cache, the file is one user's, and the others go without.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("reading the hub's token: %w", err)
		}
		token, source = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), file
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold the hub's token alone, with no spaces or other lines", source)
	}
	return token, nil
}

// getenv returns the first of the variables that has a value.
func getenv(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, strings.TrimSpace(os.Getenv(name)))
	}
	return value
}

func isSet(names ...string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(getenv(names...)))
}

func seconds(name string) time.Duration {
	const usual, longest = 10, 24 * 60 * 60
	n, err := strconv.ParseInt(getenv(name), 10, 64)
	if err != nil || n <= 0 {
		n = usual
	}
	return time.Duration(min(n, longest)) * time.Second
}

// expand makes a path absolute, with the variables that are set and a leading ~ replaced.
func expand(path string) (string, error) {
	path = os.Expand(path, func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) })
	if path == "~" || len(path) > 1 && path[0] == '~' && os.IsPathSeparator(path[1]) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = home + path[1:]
	}
	return filepath.Abs(path)
}
