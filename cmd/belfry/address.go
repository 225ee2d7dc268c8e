package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Much of this file keeps passwords out of messages. A driver that is given a malformed address may take
// part of the password for a host, a port or a database, and name that in its error. So such an address is
// refused here first, by a message that does not repeat it.

type storeType string

const (
	sqliteStore   storeType = "SQLite"
	postgresStore storeType = "PostgreSQL"
	redisStore    storeType = "Redis"
)

const addressForms = "give the path of an SQLite file, or a postgres:// or redis:// URL"

var urlScheme = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+]*)://`)

// parseAddress returns the type of store that an address names, and the address as its driver takes it.
func parseAddress(text string) (storeType, string, error) {
	text = strings.TrimSpace(text)
	for _, quote := range []string{`"`, `'`} { // as an environment file may leave them
		if strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
			text = strings.Trim(text, quote)
		}
	}
	if text == "" {
		return "", "", errors.New("no store is named: with --db or BELFRY_DB, " + addressForms)
	}
	match := urlScheme.FindStringSubmatch(text)
	if match == nil {
		return sqliteStore, text, checkPath(text)
	}
	scheme := strings.ToLower(match[1])
	rest, err := cleanURL(text[len(match[0]):])
	switch scheme {
	case "postgres", "postgresql":
		return postgresStore, scheme + "://" + rest, err
	case "redis", "rediss":
		return redisStore, scheme + "://" + rest, err
	}
	return "", "", fmt.Errorf("the address has the unknown scheme %q: %s", scheme, addressForms)
}

// checkPath refuses what is likely a server's address in another form, such as "host=db password=x" or
// "localhost:5432". Otherwise migrate would make a file of that name.
func checkPath(path string) error {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return fmt.Errorf("%q is a folder: %s", path, addressForms)
	}
	if err != nil && strings.ContainsAny(path[len(filepath.VolumeName(path)):], ":=") {
		return errors.New("the address is neither a URL nor a file that exists: " + addressForms)
	}
	return nil
}

var hostAndPort = regexp.MustCompile(`^(\[[^\]]*\]|[^:]*)(:\d{0,5})?$`)

// cleanURL checks the part of a URL after its scheme, and escapes what it safely can in the password.
func cleanURL(text string) (string, error) {
	const advice = "in a password, write % as %25, / as %2F, ? as %3F, # as %23 and @ as %40"
	authority, rest := text, ""
	if end := strings.IndexAny(text, "/?#"); end >= 0 {
		authority, rest = text[:end], text[end:]
	}
	if strings.Contains(rest, "@") {
		return "", errors.New("the URL has an @ after its host: " + advice)
	}
	if _, err := url.PathUnescape(text); err != nil {
		return "", errors.New("the URL has a % that begins no escape: " + advice)
	}
	hostsStart := strings.LastIndex(authority, "@") + 1
	credentials, hosts := authority[:hostsStart], authority[hostsStart:]
	for host := range strings.SplitSeq(hosts, ",") {
		if !hostAndPort.MatchString(host) {
			return "", errors.New("the URL's port is not a number up to 65535: write user:password@host:port")
		}
	}
	if credentials != "" {
		plain := func(escaped string) string {
			unescaped, _ := url.PathUnescape(escaped)
			return unescaped
		}
		name, password, hasPassword := strings.Cut(strings.TrimSuffix(credentials, "@"), ":")
		user := url.User(plain(name))
		if hasPassword {
			user = url.UserPassword(plain(name), plain(password))
		}
		credentials = user.String() + "@"
	}
	return credentials + hosts + rest, nil
}

var (
	urlCredentials    = regexp.MustCompile(`://.*@`)
	passwordParameter = regexp.MustCompile(`(?i)(password\s*=\s*)('[^']*'|[^\s&]*)`)
)

// hidePasswords is for a message that repeats an address, as one about a misplaced argument does.
func hidePasswords(message string) string {
	message = passwordParameter.ReplaceAllString(message, "${1}xxxxx")
	return urlCredentials.ReplaceAllString(message, "://xxxxx@")
}
