package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certificate is a self-signed certificate for 127.0.0.1 and localhost.
type Certificate struct {
	// CertFile and KeyFile are PEM files.
	CertFile, KeyFile string
	// Server presents the certificate, and Client trusts it.
	Server, Client *tls.Config
}

// NewCertificate makes a certificate whose files last until the test ends.
func NewCertificate(t TB) Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err, "generate key")
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err, "encode key")
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err, "create certificate")

	dir, err := os.MkdirTemp("", "postern-tls.")
	check(t, err, "create certificate folder")
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	write := func(name, kind string, der []byte) string {
		file := filepath.Join(dir, name)
		check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600), "write "+name)
		return file
	}
	c := Certificate{CertFile: write("cert.pem", "CERTIFICATE", certDER), KeyFile: write("key.pem", "PRIVATE KEY", keyDER)}

	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	check(t, err, "load certificate")
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	c.Server = &tls.Config{Certificates: []tls.Certificate{pair}}
	c.Client = &tls.Config{RootCAs: roots}
	return c
}
