// Package browsertest tests the dashboard in headless Chromium. It is a module of its own, so that
// the browser's driver stays out of the library's go.mod.
package browsertest
