// Package soak holds the tests of long use: that training, generating, and opening and closing engines leave memory,
// goroutines and open files flat, and that many goroutines can serve one model.
//
// They are brief unless KILN_SOAK is set. Then training lasts 100,000 steps on a GPU and ten minutes on the CPU, as
// generating does, 200 engines are opened, and the GPU's free memory is watched too, so nothing else may use the card:
//
//	KILN_SOAK=1 go test ./internal/testing/soak -v -timeout 30m
package soak
