// Package scaletest has the dashboard's benchmarks. They are apart from its tests, so that a program
// that imports the dashboard gets no database driver in its go.sum.
package scaletest
