// Package imagefile finds image files, measures and decodes them, and fits images to a network's input. It knows a
// format by a file's first bytes. An image is read as a viewer shows it on a white page: upright, and opaque.
package imagefile
