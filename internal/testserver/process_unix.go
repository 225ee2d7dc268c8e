//go:build unix

package testserver

import (
	"os"
	"os/exec"
	"syscall"
)

// nobody is who runs the servers when the tests run as root, which PostgreSQL and PgBouncer refuse.
const nobody = 65534

func dropRoot(cmd *exec.Cmd) {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
}

func handOver(dir string) error {
	if os.Geteuid() == 0 {
		return os.Chown(dir, nobody, nobody)
	}
	return nil
}

// detach keeps cmd out of reach of signals to this process's group, such as Ctrl-C.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }
