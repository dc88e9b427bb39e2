package comm

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"sync"
	"time"
)

// version is that of the control plane's messages, and of the headers of collectives.
const version = 1

// message is one line of JSON between a rank and the hub. An empty one is the hub's heartbeat.
type message struct {
	Hello     *member    `json:",omitempty"` // a rank's first
	Roster    []member   `json:",omitempty"` // once all have come
	ID        []byte     `json:",omitempty"` // NCCL's, from rank 0 to all
	Heartbeat *heartbeat `json:",omitempty"`
	Failure   string     `json:",omitempty"` // the job has failed
	Done      bool       `json:",omitempty"` // every rank has left
}

// member is what a rank tells the others of itself.
type member struct {
	Version, Rank, Size int
	Host                string
	PID                 int
	Device              string
	BusID               string // of its GPU, if it has one
	NoNCCL, NoMPI       string // why it cannot use these
}

// connection is a connection between a rank and the hub. Any goroutine may send, and one receives.
type connection struct {
	conn    *tls.Conn
	timeout time.Duration
	in      *json.Decoder
	sending sync.Mutex
}

// handshake proves to each end that the other knows the secret.
func handshake(ctx context.Context, conn *tls.Conn, timeout time.Duration) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, min(timeout, 10*time.Second))
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = conn.NetConn().Close() // it has failed already
		return nil, err
	}
	return &connection{conn: conn, timeout: timeout, in: json.NewDecoder(conn)}, nil
}

// send reports no error: a broken connection shows where it is read.
func (c *connection) send(m message) {
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.timeout))
	_ = json.NewEncoder(c.conn).Encode(m)
}

func (c *connection) receive() (m message, err error) {
	err = c.in.Decode(&m)
	return m, err
}

func (c *connection) close() { _ = c.conn.NetConn().Close() } // nothing is left to send

var errWrongJob = errors.New("it belongs to another job, or has another token")

// credentials returns TLS settings for both ends. All members derive the same key from the job's secret, and accept
// only a peer that holds it.
func credentials(secret string) (*tls.Config, error) {
	seed := sha256.Sum256([]byte("kiln job " + secret))
	key := ed25519.NewKeyFromSeed(seed[:])
	blank := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, key.Public(), key)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there is no authority and no name: the key itself is checked
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 ||
				!key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errWrongJob
			}
			return nil
		},
	}, err
}

func dial(ctx context.Context, address, secret string, timeout time.Duration) (*connection, error) {
	config, err := credentials(secret)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: closeTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return handshake(ctx, tls.Client(conn, config), timeout)
}
