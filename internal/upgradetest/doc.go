// Package upgradetest checks that this release finds everything that the release at commit d1e0c4d
// stored, and leaves alone what only a later release understands. It has only tests.
//
// The files in testdata were written by a build of that commit, and are never changed. The program
// that wrote them is in testdata/writer.
package upgradetest
