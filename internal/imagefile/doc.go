// Package imagefile finds PNG and JPEG files, decodes them, and fits images to a network's input.
package imagefile
