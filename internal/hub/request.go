package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// address returns the hub's URL for a path, given as parts that are not yet escaped.
func (c *Client) address(parts ...string) string {
	address := c.endpoint.String()
	for _, part := range parts {
		address += "/" + url.PathEscape(part)
	}
	return address
}

// authorizer adds the token to each request for the hub itself. A header set on the first request would not do:
// net/http keeps it across a redirect to a subdomain or another port.
type authorizer struct{ *Client }

func (a authorizer) RoundTrip(r *http.Request) (*http.Response, error) {
	if a.token != "" && r.URL.Scheme == a.endpoint.Scheme && strings.EqualFold(r.URL.Host, a.endpoint.Host) {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+a.token)
	}
	return http.DefaultTransport.RoundTrip(r)
}

const maxRedirects = 10

// request returns an answer that is no error. It asks for a file from an offset, if that is not 0.
func (c *Client) request(ctx context.Context, method, address string, offset int64) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("User-Agent", "kiln")
	r.Header.Set("Accept-Encoding", "identity") // Sizes and ranges are of the file as it is.
	if offset > 0 {
		r.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	client := http.Client{Transport: authorizer{c}, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		// The hub describes a large file in its redirect. The store that it leads to has hashes of its own.
		if method == http.MethodHead && next.Response.Header.Get(linkedSize) != "" {
			return http.ErrUseLastResponse
		}
		if len(via) > maxRedirects {
			return fmt.Errorf("more than %d redirects", maxRedirects)
		}
		return nil
	}}
	response, err := client.Do(r)
	if err != nil {
		return nil, c.broken(ctx, err)
	}
	if response.StatusCode < http.StatusBadRequest {
		return response, nil
	}
	defer response.Body.Close()
	return nil, c.refusal(response)
}

// A transientError is a failure that another try may not meet.
type transientError struct {
	error
	wait time.Duration // the least that the hub asked for
}

func (e transientError) Unwrap() error { return e.error }

// broken describes a failure of the connection.
func (c *Client) broken(ctx context.Context, err error) error {
	withAddress, ok := errors.AsType[*url.Error](err)
	if ok {
		err = withAddress.Err // The address may be signed, and so a secret.
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return transientError{error: fmt.Errorf("the connection to %s failed: %w", c.endpoint.Host, err)}
}

// A statusError is an answer that refuses a request.
type statusError struct {
	status int
	text   string
}

func (e statusError) Error() string { return e.text }

func (e statusError) Is(target error) bool {
	denied := e.status == http.StatusUnauthorized || e.status == http.StatusForbidden
	return target == fs.ErrNotExist && e.status == http.StatusNotFound || target == fs.ErrPermission && denied
}

func (c *Client) refusal(r *http.Response) error {
	status, code := r.StatusCode, r.Header.Get("X-Error-Code")
	err := statusError{status, fmt.Sprintf("%s answered %d %s", r.Request.URL.Host, status, http.StatusText(status))}
	switch {
	case code == "GatedRepo":
		err.text += ": the model is gated, so accept its terms on its page and set HF_TOKEN to a token of that account"
	case code == "RevisionNotFound":
		err.text += ": the model has no such branch, tag or commit"
	case errors.Is(err, fs.ErrPermission) && c.token == "":
		err.text += ": check the name, and if the model is private set HF_TOKEN"
	case errors.Is(err, fs.ErrPermission):
		err.text += ": check the name, and that the token is valid and may read the model"
	case status == http.StatusNotFound:
		err.text += ": check the name"
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= 500:
		const longestWait = 60
		wait, _ := strconv.Atoi(r.Header.Get("Retry-After"))
		return transientError{err, time.Duration(min(wait, longestWait)) * time.Second}
	}
	return err
}

// How many tries in a row may bring nothing.
const maxTries = 5

// retry calls try until it succeeds, fails for good, or fails maxTries times with no gain.
func (c *Client) retry(ctx context.Context, try func() (gained bool, err error)) error {
	for failures := 0; ; {
		gained, err := try()
		failures++
		if gained {
			failures = 0
		}
		transient, ok := errors.AsType[transientError](err)
		if !ok || failures == maxTries {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(max(transient.wait, c.retryDelay<<failures/2)):
		}
	}
}

// withAnswerTimeout bounds a question and the reading of its answer.
func (c *Client) withAnswerTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	late := fmt.Errorf("no answer in %v (HF_HUB_ETAG_TIMEOUT)", c.answerTimeout)
	return context.WithTimeoutCause(ctx, c.answerTimeout, late)
}
