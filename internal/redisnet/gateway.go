package redisnet

import (
	"context"
	"net"
)

// These serve the key-value gateway, which speaks RESP itself, as its clients' users.

// Connect opens a socket to a server, with TLS if the deployment has it, and sends
// nothing. The socket is closed when ctx ends.
func (d *Deployment) Connect(ctx context.Context, addr string) (net.Conn, error) {
	opened, err := d.connect(&Conn{Addr: addr, life: ctx})
	if err != nil {
		return nil, err
	}
	return opened.(socket).Conn, nil
}

// Credentials returns the user and the password for data servers, which may be empty.
func (d *Deployment) Credentials() (user, password string) {
	c := d.credentials()
	return c.Username, c.Password
}

// As returns the same deployment with other credentials for its data servers.
func (d *Deployment) As(user, password string) *Deployment {
	other := &Deployment{Seeds: d.Seeds, options: d.options, network: d.network, db: d.db, masterSet: d.masterSet, zones: d.zones}
	other.options.Username = user
	other.options.Password = password
	other.options.PasswordFile = ""
	return other
}

// DB returns the number of the database in the URL.
func (d *Deployment) DB() int { return d.db }

// UnderSentinel reports whether the seeds are sentinels.
func (d *Deployment) UnderSentinel() bool { return d.masterSet != "" }
