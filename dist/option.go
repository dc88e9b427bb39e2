package dist

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/kiln/kiln/internal/comm"
	"github.com/kiln/kiln/internal/optset"
)

// An Option configures [Join], [Run] or [NewAverager]. One that would have no effect there is an error.
type Option optset.Option[config]

type config struct {
	comm.Config
	bf16        bool
	bucketBytes int
	momentum    *float64
}

func configure(function string, opts []Option, allowed ...string) (*config, error) {
	c := &config{Config: comm.Config{Logger: slog.Default()}, bucketBytes: 16 << 20}
	return c, optset.Apply(c, function, opts, allowed...)
}

var option = optset.New[Option, config]

// configureGroup also fills in, from the environment, what the options leave out.
func configureGroup(function string, opts []Option, allowed ...string) (*config, error) {
	c, err := configure(function, opts, append(allowed, "Timeout", "Logger", "BF16Grads", "BucketBytes")...)
	if err != nil {
		return nil, err
	}
	if text := os.Getenv(comm.TimeoutVar); text != "" && c.Timeout == 0 {
		c.Timeout, err = time.ParseDuration(text)
		if err := cmp.Or(err, checkTimeout(c.Timeout)); err != nil {
			return nil, fmt.Errorf("%s: %w: write it as 90s or 10m", comm.TimeoutVar, err)
		}
	}
	c.Timeout = cmp.Or(c.Timeout, comm.DefaultTimeout)
	return c, nil
}

func (c *config) addressFromEnvironment() error {
	if text := os.Getenv(comm.AddressVar); text != "" && c.Address == "" {
		c.Address = text
		if err := checkAddress(text); err != nil {
			return fmt.Errorf("%s: %w", comm.AddressVar, err)
		}
	}
	if text := os.Getenv(comm.TokenVar); text != "" && c.Token == "" {
		c.Token = text
		if err := checkToken(text); err != nil {
			return fmt.Errorf("%s: %w", comm.TokenVar, err)
		}
	}
	return nil
}

// Timeout sets how long a rank may keep the others waiting, or be silent, before the group fails. It must cover
// whatever one rank does alone, such as saving a checkpoint. The default is KILN_TIMEOUT, or else 5 minutes.
func Timeout(d time.Duration) Option {
	return option("Timeout", checkTimeout(d), func(c *config) { c.Timeout = d })
}

func checkTimeout(d time.Duration) error {
	return optset.Require(d >= comm.MinTimeout, "%v is less than %v", d, comm.MinTimeout)
}

// Logger sets where rank 0 lists the workers and their devices. The default is slog's; nil is nowhere.
func Logger(l *slog.Logger) Option {
	return option("Logger", nil, func(c *config) { c.Logger = cmp.Or(l, slog.New(slog.DiscardHandler)) })
}

// Address sets the host and port where rank 0 waits for the others to [Join]. It needs a [Token]. The default is
// KILN_ADDRESS, or else rank 0 picks a port and tells the others, through MPI or a file in the user's cache folder.
func Address(hostPort string) Option {
	return option("Address", checkAddress(hostPort), func(c *config) { c.Address = hostPort })
}

func checkAddress(hostPort string) error {
	host, port, _ := net.SplitHostPort(hostPort)
	number, err := strconv.ParseUint(port, 10, 16)
	return optset.Require(host != "" && err == nil && number > 0, "%q is not a host and a port, such as node1:29600",
		hostPort)
}

// Token sets the secret, of at least 16 characters, that a process must know to [Join]. The default is KILN_TOKEN,
// or else a random one that travels with the [Address].
func Token(secret string) Option {
	return option("Token", checkToken(secret), func(c *config) { c.Token = secret })
}

func checkToken(secret string) error {
	const minLength = 16
	return optset.Require(len(secret) >= minLength, "it has %d characters, and needs at least %d",
		len(secret), minLength)
}

// BF16Grads rounds float32 gradients to bfloat16 for their sum, which halves the bytes that NCCL moves.
func BF16Grads() Option { return option("BF16Grads", nil, func(c *config) { c.bf16 = true }) }

// BucketBytes sets how many bytes of gradients gather before their sum starts. The default is 16 MiB. Smaller
// buckets start earlier in the backward pass, and larger ones pay the network's latency less often.
func BucketBytes(n int) Option {
	return option("BucketBytes", optset.Positive(n), func(c *config) { c.bucketBytes = n })
}

// BlockMomentum sets the share of each average's change that an [Averager] carries into the next, from 0 up to 1.
// The default is 1 - 1/Size, and 0 is plain averaging.
func BlockMomentum(momentum float64) Option {
	return option("BlockMomentum", optset.Fraction(momentum), func(c *config) { c.momentum = &momentum })
}
