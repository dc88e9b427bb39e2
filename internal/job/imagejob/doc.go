// Package imagejob trains, saves, scores and applies the image classifiers of the kiln command. It is written on the
// public packages, as a user's program would be.
package imagejob
