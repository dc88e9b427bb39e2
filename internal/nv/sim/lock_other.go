//go:build !linux

package sim

import "io"

func lock(string) (io.Closer, error) { return nil, errUnavailable }
