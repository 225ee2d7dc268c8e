// Package scaletest tests and measures the dashboard on large stores. It is apart from the dashboard's
// other tests, so that a program that imports the dashboard gets no database driver in its go.sum.
package scaletest
