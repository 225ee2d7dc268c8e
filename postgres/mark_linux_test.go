package postgres_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sys/unix"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
)

func TestAVanishedHolderDoesNotBlockItsSuccessor(t *testing.T) {
	t.Parallel()
	pool := newPool(t, serverURL(t))
	db := openDB(t, pool, postgres.Options{Schema: newName()})
	holder, err := pgx.Connect(t.Context(), serverURL(t)+"&tcp_keepalives_interval=1&tcp_keepalives_count=1") // which are kept
	check(t, err)
	defer holder.Close(t.Context())
	tx, err := holder.Begin(t.Context())
	check(t, err)
	_, err = db.MarkRun(t.Context(), tx, belfry.ScheduledRun{Name: "a", DueAt: noon, Token: 1})
	check(t, err)
	vanish(t, holder.PgConn().Conn().(*net.TCPConn))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		first, err := db.MarkRun(ctx, tx, belfry.ScheduledRun{Name: "a", DueAt: noon, Token: 2})
		if err == nil && !first {
			t.Error("the holder's mark outlived its transaction")
		}
		return err
	}))
}

// vanish acknowledges what conn has received, and then has it drop every packet, as a dead host does.
func vanish(t *testing.T, conn *net.TCPConn) {
	raw, err := conn.SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) {
		check(t, unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1))
		dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET}}
		check(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll))
	}))
}
