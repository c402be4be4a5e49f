package main

import (
	"errors"
	"net/netip"
	"os"

	"github.com/twmb/franz-go/pkg/kfake"
)

// broker is an embedded Kafka that keeps its port and its records over a restart.
type broker struct {
	dir     string
	addrs   []string
	cluster *kfake.Cluster
}

func newBroker() (*broker, error) {
	dir, err := os.MkdirTemp("", "postern-demo-")
	if err != nil {
		return nil, err
	}
	b := &broker{dir: dir}
	if b.cluster, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.DataDir(dir), kfake.SeedTopics(6, topic)); err != nil {
		return nil, errors.Join(err, b.remove())
	}
	b.addrs = b.cluster.ListenAddrs()
	return b, nil
}

func (b *broker) stop() {
	if b.cluster != nil {
		b.cluster.Close()
		b.cluster = nil
	}
}

func (b *broker) restart() (err error) {
	port := netip.MustParseAddrPort(b.addrs[0]).Port()
	b.cluster, err = kfake.NewCluster(kfake.Ports(int(port)), kfake.DataDir(b.dir))
	return err
}

func (b *broker) remove() error {
	b.stop()
	return os.RemoveAll(b.dir)
}
