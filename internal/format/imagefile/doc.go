// Package imagefile finds PNG and JPEG files, measures and decodes them, and fits images to a network's input.
package imagefile
