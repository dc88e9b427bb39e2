// Package demo trains a transformer to predict the next byte of some text, for a set time, and has it write.
package demo
