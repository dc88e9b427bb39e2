// Package feed holds what sources of training data have in common: an epoch's order, and reading ahead on other
// goroutines. No goroutine outlives the call that started it, and a panic in one comes back as an error.
package feed
