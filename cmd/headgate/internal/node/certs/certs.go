// Package certs reads TLS configurations from files. A listener's follows its files.
//
// New connections use changed files within a second. Connections that are open
// keep the certificates with which they began.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"github.com/headgate-go/headgate/internal/filewatch"
)

// Source is a server's certificate and the authorities that it trusts for clients.
type Source struct {
	certFile, keyFile, clientCAFile string
	// first is what Load read, where Watch starts.
	first   filewatch.Snapshot
	current atomic.Pointer[certificates]
}

type certificates struct {
	own       tls.Certificate
	clientCAs *x509.CertPool
}

// Load reads PEM files, of which clientCAFile is optional. It returns nil if all
// three names are empty.
func Load(certFile, keyFile, clientCAFile string) (*Source, error) {
	switch {
	case certFile == "" && keyFile == "" && clientCAFile == "":
		return nil, nil
	case certFile == "" || keyFile == "":
		return nil, errors.New("TLS needs both a certificate file and a key file")
	}
	s := &Source{certFile: certFile, keyFile: keyFile, clientCAFile: clientCAFile}
	s.first = s.read()
	if err := s.use(s.first); err != nil {
		return nil, err
	}
	return s, nil
}

// Watch follows the files until ctx ends. Files that do not load, such as a pair
// that is half replaced, are logged and leave the last good ones in use.
func (s *Source) Watch(ctx context.Context, log *slog.Logger) {
	for _, file := range s.first.Files {
		if filewatch.CheckRereadable(file.Path) != nil {
			return
		}
	}
	filewatch.Watch(ctx, s.first, s.read, nil, func(files filewatch.Snapshot) {
		if err := s.use(files); err != nil {
			log.Error("keeping the previous TLS certificates", "error", err)
			return
		}
		log.Info("reloaded the TLS certificates", "file", s.certFile)
	})
}

// Config returns a listener's configuration. With verifyClients and a
// clientCAFile, clients need a certificate from one of its authorities.
func (s *Source) Config(verifyClients bool) *tls.Config {
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &s.current.Load().own, nil },
	}
	if verifyClients && s.clientCAFile != "" {
		// ClientCAs cannot change once it is set, and VerifyConnection also
		// covers resumed sessions, so a removed authority is refused at once.
		config.ClientAuth = tls.RequireAnyClientCert
		config.VerifyConnection = s.verifyClient
	}
	return config
}

// read returns the certificate, the key and any authorities, in that order.
func (s *Source) read() (snapshot filewatch.Snapshot) {
	for _, path := range []string{s.certFile, s.keyFile, s.clientCAFile} {
		if path != "" && snapshot.Err == nil {
			file := filewatch.File{Path: path}
			file.Text, snapshot.Err = os.ReadFile(path)
			snapshot.Files = append(snapshot.Files, file)
		}
	}
	return snapshot
}

func (s *Source) use(snapshot filewatch.Snapshot) error {
	if snapshot.Err != nil {
		return fmt.Errorf("reading the TLS certificates: %w", snapshot.Err)
	}
	own, err := tls.X509KeyPair(snapshot.Files[0].Text, snapshot.Files[1].Text)
	if err != nil {
		return fmt.Errorf("loading the TLS certificate %s and key %s: %w", s.certFile, s.keyFile, err)
	}
	loaded := &certificates{own: own}
	if s.clientCAFile != "" {
		if loaded.clientCAs, err = parseAuthorities(s.clientCAFile, snapshot.Files[2].Text); err != nil {
			return err
		}
	}
	s.current.Store(loaded)
	return nil
}

// verifyClient relies on RequireAnyClientCert for there being a certificate.
func (s *Source) verifyClient(connection tls.ConnectionState) error {
	options := x509.VerifyOptions{
		Roots:         s.current.Load().clientCAs,
		Intermediates: x509.NewCertPool(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, c := range connection.PeerCertificates[1:] {
		options.Intermediates.AddCert(c)
	}
	_, err := connection.PeerCertificates[0].Verify(options)
	return err
}

// Client returns a client's configuration from PEM files, of which the
// authorities and the pair are each optional. Errors begin with the setting that
// named the files.
func Client(caSetting, caFile, pairSetting, certFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{}
	if caFile != "" {
		text, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("%s: reading certificate authorities: %w", caSetting, err)
		}
		if config.RootCAs, err = parseAuthorities(caFile, text); err != nil {
			return nil, fmt.Errorf("%s: %w", caSetting, err)
		}
	}
	if certFile != "" || keyFile != "" {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", pairSetting, err)
		}
		config.Certificates = []tls.Certificate{pair}
		// Each connection reads the files again, since they may change.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(certFile, keyFile)
			return &pair, err
		}
	}
	return config, nil
}

func parseAuthorities(path string, text []byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
