package redisguard_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/redisguard"
)

func startRedis(t *testing.T) (*testserver.Server, *redis.Client) {
	server, err := testserver.StartRedis()
	testserver.Check(t, err)
	t.Cleanup(server.Close)
	return server, closing(t, redis.NewClient(&redis.Options{Addr: server.Addr}))
}

func closing[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { client.Close() })
	return client
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one that says %q", err, text)
	}
}

func create(t *testing.T, g belfry.Guard, names ...string) ([]belfry.GuardRecord, error) {
	writes := make([]belfry.GuardWrite, len(names))
	for i, name := range names {
		writes[i] = belfry.GuardWrite{Name: name, Version: 1}
	}
	return g.Swap(t.Context(), writes)
}

func testContract(t *testing.T, client redis.UniversalClient) {
	belfrytest.TestGuard(t, func(*testing.T) belfry.Guard { return redisguard.New(client, redisguard.Options{}) })
}

func TestGuard(t *testing.T) {
	_, client := startRedis(t)
	t.Run("Client", func(t *testing.T) { testContract(t, client) })
	t.Run("WrappedClient", func(t *testing.T) { testContract(t, struct{ *redis.Client }{client}) })
}

// wantRefused checks that a guard on the client neither writes nor reads. admin is another client of its server.
func wantRefused(t *testing.T, client redis.UniversalClient, admin *redis.Client, reason string) {
	t.Helper()
	g := redisguard.New(client, redisguard.Options{})
	_, err := create(t, g, "a")
	wantError(t, err, reason)
	_, err = g.Load(t.Context(), []string{"a"})
	wantError(t, err, reason)
	if n := admin.DBSize(t.Context()).Val(); n != 0 {
		t.Errorf("%d keys were written", n)
	}
}

func TestRingIsRefused(t *testing.T) {
	server, admin := startRedis(t)
	ring := closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": server.Addr}}))
	for _, client := range []redis.UniversalClient{ring, struct{ *redis.Ring }{ring}} {
		wantRefused(t, client, admin, "redis.Ring moves keys")
	}
}

// multiDBClient has the method by which the guard knows redis.MultiDBClient, which this go-redis lacks.
type multiDBClient struct{ *redis.Client }

func (multiDBClient) ActiveDatabaseID() int { return 0 }

func TestMultiDBClientIsRefused(t *testing.T) {
	_, client := startRedis(t)
	wantRefused(t, multiDBClient{client}, client, "redis.MultiDBClient moves keys")
}

func TestCluster(t *testing.T) {
	cluster, err := testserver.StartRedisCluster()
	testserver.Check(t, err)
	defer cluster.Close()
	t.Run("Contract", func(t *testing.T) {
		testContract(t, closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadOnly: true})))
	})

	proxy, err := testserver.StartProxy(cluster[0].Addr)
	check(t, err)
	defer proxy.Close()
	client := closing(t, redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: cluster.Addrs()[1:],
		NewClient: func(o *redis.Options) *redis.Client {
			if o.Addr == cluster[0].Addr {
				o.Addr = proxy.Addr
			}
			return redis.NewClient(o)
		},
	}))
	t.Run("DocumentedACL", func(t *testing.T) {
		for _, node := range cluster {
			setUser(t, closing(t, redis.NewClient(&redis.Options{Addr: node.Addr})), documentedACL(t))
		}
		testContract(t, closing(t, redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: cluster.Addrs(), Username: "app", Password: "secret", ClientName: "shop", ReadOnly: true,
		})))
	})
	failsAlone := func(t *testing.T) {
		names := make([]string, 30)
		for i := range names {
			names[i] = fmt.Sprint(t.Name(), i)
		}
		records, err := create(t, redisguard.New(client, redisguard.Options{}), names...)
		check(t, err)
		for i, r := range records {
			shard, err := client.MasterForKey(t.Context(), "belfry:guard:"+names[i])
			check(t, err)
			if down := shard.Options().Addr == proxy.Addr; (r.Err != nil) != down || !down && r.Version != 1 {
				t.Errorf("%s, whose shard is down: %v, gave %+v", names[i], down, r)
			}
		}
	}
	proxy.Set(testserver.BlackHole)
	t.Run("HungShardFailsAlone", failsAlone)
	proxy.Set(testserver.NoFault)
	cluster[0].Kill()
	t.Run("DeadShardFailsAlone", failsAlone)
}

func TestForeignKeysFailAloneAndStay(t *testing.T) {
	_, client := startRedis(t)
	g := redisguard.New(client, redisguard.Options{Prefix: "p:"})
	foreign := map[string]string{"text": "somebody else's value, and a long one", "empty": "", "zero": "0000000000000000:", "sign": "+000000000000001:"}
	check(t, client.LPush(t.Context(), "p:guard:list", "item").Err())
	for name, value := range foreign {
		check(t, client.Set(t.Context(), "p:guard:"+name, value, 0).Err())
		records, err := create(t, g, name, "list", "good")
		check(t, err)
		wantError(t, records[0].Err, `key "p:guard:`+name+`": its value is corrupt`)
		wantError(t, records[1].Err, "WRONGTYPE")
		if r := records[2]; r.Err != nil || r.Version != 1 {
			t.Errorf("the good write gave %+v", r)
		}
		if got := client.Get(t.Context(), "p:guard:"+name).Val(); got != value {
			t.Errorf("%q became %q", value, got)
		}
	}
}

func TestPrefixesAreApart(t *testing.T) {
	_, client := startRedis(t)
	_, err := create(t, redisguard.New(client, redisguard.Options{Prefix: "billing:"}), "a")
	check(t, err)
	if records, err := redisguard.New(client, redisguard.Options{}).Load(t.Context(), []string{"a"}); err != nil || records[0].Version != 0 {
		t.Errorf("under another prefix: %+v, %v", records, err)
	}
}

// setUser makes the user "app", whose password is "secret".
func setUser(t *testing.T, admin *redis.Client, rules string) {
	args := []any{"ACL", "SETUSER", "app", "reset", "on", ">secret"}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	check(t, admin.Do(t.Context(), args...).Err())
}

func documentedACL(t *testing.T) string {
	page, err := os.ReadFile("../docs/stores.md")
	check(t, err)
	return regexp.MustCompile("~belfry:[^`]+").FindString(string(page))
}

func TestDocumentedACL(t *testing.T) {
	server, admin := startRedis(t)
	setUser(t, admin, documentedACL(t))
	for _, protocol := range []int{2, 3} {
		client := closing(t, redis.NewClient(&redis.Options{
			Addr: server.Addr, Username: "app", Password: "secret", DB: 1, ClientName: "shop", Protocol: protocol,
		}))
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) { testContract(t, client) })
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	server, admin := startRedis(t)
	asUser := func(rules string) belfry.Guard {
		setUser(t, admin, rules)
		return redisguard.New(closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret"})), redisguard.Options{})
	}
	_, err := create(t, asUser("~other:* +@all"), "a")
	wantError(t, err, "NOPERM")
	_, err = create(t, asUser("~belfry:* +eval +evalsha +time +get"), "a")
	wantError(t, err, "run th") // Redis 7.0 says "can't run this command", and later ones "no permissions to run the"
	g := asUser(documentedACL(t))
	_, err = create(t, g, "a")
	check(t, err)

	check(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	_, err = create(t, g, "b")
	wantError(t, err, "OOM")

	server.Kill()
	_, err = create(t, g, "b")
	wantError(t, err, "refused")
	_, err = create(t, redisguard.New(nil, redisguard.Options{}), "b")
	wantError(t, err, "client is nil")
}

func TestScriptIsLoadedAgain(t *testing.T) {
	_, client := startRedis(t)
	for _, name := range []string{"a", "b"} {
		check(t, client.ScriptFlush(t.Context()).Err())
		if records, err := create(t, redisguard.New(client, redisguard.Options{}), name); err != nil || records[0].Version != 1 {
			t.Errorf("got %+v, %v", records, err)
		}
	}
}
