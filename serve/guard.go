package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// guard refuses a caller that may not use the model.
func (h *handler) guard(r *http.Request) error {
	switch {
	case h.unguarded:
	case fromOtherSite(r):
		return refuse(http.StatusForbidden, "", "pages of other sites may not use this server")
	case h.key == "" && !isLoopback(r.RemoteAddr):
		return refuse(http.StatusForbidden, "", "this server has no key, so it answers only its own machine")
	case h.key == "" && !isLoopback(r.Host): // as when a site points its own name at this machine
		return refuse(http.StatusForbidden, "", "this server has no key, so it must be called as localhost")
	case h.key != "" && r.URL.Path != "/health" && !hasKey(r, h.key):
		return refuse(http.StatusUnauthorized, "", `this server needs its key, as "Authorization: Bearer KEY"`)
	}
	return nil
}

func fromOtherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err != nil || *origin != url.URL{} && origin.Host != r.Host
}

// isLoopback takes a host, with or without a port.
func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

func hasKey(r *http.Request, key string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(key))
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
