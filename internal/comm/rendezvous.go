package comm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// hubAddress says where the hub listens, and holds the secret that admits a rank.
type hubAddress struct {
	Version   int
	Addresses []string
	Secret    string
}

// rendezvous is how the ranks learn the hub's address: from the user, through MPI, or in a file that only the user can
// read.
type rendezvous struct {
	Launch
	timeout time.Duration
	token   string // the user's
	hub     hubAddress
	link    *mpiLink
	file    string
}

const addressAdvice = "set " + AddressVar + " to a host and port of rank 0's, and " + TokenVar +
	" to a secret, for every rank"

func newRendezvous(l Launch, c Config, host string) (*rendezvous, error) {
	m := &rendezvous{Launch: l, timeout: c.Timeout, token: c.Token, hub: hubAddress{Version: version, Secret: c.Token}}
	switch address := cmp.Or(c.Address, l.address); {
	case address != "" && c.Token != "":
		m.hub.Addresses = []string{address}
	case c.Address != "":
		return nil, fmt.Errorf("a job that meets at %s needs a secret: set %s, the same for every rank",
			c.Address, TokenVar)
	case l.viaMPI:
	case l.id == "":
		return nil, errors.New("the launcher does not say where rank 0 is: " + addressAdvice)
	default:
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("%w; or %s", err, addressAdvice)
		}
		if l.oneHost() {
			l.id += host
		}
		m.file = filepath.Join(cache, "kiln", "jobs", fmt.Sprintf("%.12x", sha256.Sum256([]byte(l.id))))
	}
	return m, nil
}

// connect connects a rank to the hub, which rank 0 starts.
func (m *rendezvous) connect(ctx context.Context) (w *connection, h *hub, err error) {
	limited, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	throughMPI, own := m.hub.Addresses == nil && m.file == "", ""
	if m.Rank == 0 {
		h, own, err = m.startHub()
		if err != nil {
			return nil, nil, err
		}
	}
	switch {
	case throughMPI:
		err = m.passThroughMPI(limited)
		if limited.Err() != nil && ctx.Err() == nil {
			err = fmt.Errorf("not every rank started MPI within %v; to learn which, %s", m.timeout, addressAdvice)
		}
	case m.Rank == 0 && m.file != "":
		err = m.writeFile()
	}
	if err == nil && m.Rank == 0 {
		w, err = dial(ctx, own, m.hub.Secret, m.timeout)
	} else if err == nil {
		w, err = m.dialHub(limited, !throughMPI && m.file == "")
	}
	if err != nil && h != nil {
		h.stop()
	}
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return w, h, err
}

// startHub starts the hub, completes its hubAddress, and returns the address at which rank 0 itself finds the hub.
func (m *rendezvous) startHub() (*hub, string, error) {
	listener, err := net.Listen("tcp", m.listenAddress())
	if err != nil {
		return nil, "", fmt.Errorf("waiting for the other ranks: %w", err)
	}
	at := *listener.Addr().(*net.TCPAddr)
	if m.hub.Addresses == nil {
		m.hub.Addresses = reachable(&at)
	}
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	m.hub.Secret = cmp.Or(m.hub.Secret, rand.Text())
	h, err := startHub(listener, m.hub.Secret, m.Size, m.timeout)
	return h, at.String(), err
}

func (m *rendezvous) listenAddress() string {
	if m.hub.Addresses == nil {
		if m.oneHost() {
			return "127.0.0.1:0"
		}
		return ":0"
	}
	host, port, _ := net.SplitHostPort(m.hub.Addresses[0])
	if m.oneHost() || host == "localhost" || net.ParseIP(host) != nil {
		return m.hub.Addresses[0]
	}
	return ":" + port // a host's own name often means loopback to itself
}

// reachable lists the addresses at which other ranks may find a listener.
func reachable(at *net.TCPAddr) []string {
	if !at.IP.IsUnspecified() {
		return []string{at.String()}
	}
	var addresses []string
	own, _ := net.InterfaceAddrs() // loopback is still worth a try
	for _, a := range own {
		if network, ok := a.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			addresses = append(addresses, net.JoinHostPort(network.IP.String(), strconv.Itoa(at.Port)))
		}
	}
	return append(addresses, net.JoinHostPort("127.0.0.1", strconv.Itoa(at.Port)))
}

func (m *rendezvous) passThroughMPI(ctx context.Context) (err error) {
	m.link, err = startMPI(ctx, m.Launch, m.timeout)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(m.hub) // it has only text and numbers
	padded := make([]byte, 1<<16)
	copy(padded, text)
	if err := m.link.broadcast(ctx, padded, 0); err != nil {
		return err
	}
	return m.readAddress(bytes.TrimRight(padded, "\x00"))
}

// readAddress keeps a token that this rank was given, so that it must be rank 0's too.
func (m *rendezvous) readAddress(text []byte) error {
	var c hubAddress
	if err := json.Unmarshal(text, &c); err != nil || c.Version != version {
		return errors.New("rank 0 runs another version of kiln")
	}
	m.hub.Addresses, m.hub.Secret = c.Addresses, cmp.Or(m.token, c.Secret)
	return nil
}

func (m *rendezvous) writeFile() error {
	text, _ := json.Marshal(m.hub) // it has only text and numbers
	m.removeFile()
	err := os.MkdirAll(filepath.Dir(m.file), 0o700)
	if err == nil {
		err = os.WriteFile(m.file, text, 0o600)
	}
	if err != nil {
		return fmt.Errorf("telling the other ranks where to meet: %w; or %s", err, addressAdvice)
	}
	return nil
}

// removeFile removes rank 0's file.
func (m *rendezvous) removeFile() {
	if m.Rank == 0 && m.file != "" {
		_ = os.Remove(m.file) // one that stays names a hub that is gone
	}
}

// dialHub tries to reach the hub until ctx ends. A file may be an earlier job's, and an address that rank 0 did not
// choose itself another host's, so another job's hub is an error only at an address that the user gave.
func (m *rendezvous) dialHub(ctx context.Context, given bool) (*connection, error) {
	var last error
	for pause := time.Millisecond; ; pause = min(2*pause, heartbeatInterval) {
		w, err := m.dialOnce(ctx)
		switch {
		case err == nil:
			return w, nil
		case given && errors.Is(err, errWrongJob):
			return nil, fmt.Errorf("the rank 0 at %s is not this job's: %w", m.hub.Addresses[0], err)
		case ctx.Err() == nil || last == nil:
			last = err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, Failf("rank 0 did not join within %v, or rank %d cannot reach it: %w", m.timeout, m.Rank, last)
		}
	}
}

func (m *rendezvous) dialOnce(ctx context.Context) (w *connection, err error) {
	if m.file != "" {
		text, err := os.ReadFile(m.file)
		if err != nil && !m.oneHost() {
			err = fmt.Errorf("%w; if the hosts do not share that folder, %s", err, addressAdvice)
		}
		if err := cmp.Or(err, m.readAddress(text)); err != nil {
			return nil, err
		}
	}
	var errs []error
	for _, address := range m.hub.Addresses {
		w, err = dial(ctx, address, m.hub.Secret, m.timeout)
		if err == nil {
			return w, nil
		}
		errs = append(errs, err)
	}
	return nil, cmp.Or(errors.Join(errs...), errors.New("rank 0 gave no address"))
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
