// Package models has ready architectures, with their sizes as parameters. Each has the layers, initial values and
// weight names of its usual PyTorch form, so weights move both ways as safetensors. All return raw scores.
package models
