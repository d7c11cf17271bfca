package shop

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/servers"
	"github.com/gulobus/gulo/message"
	gulokafka "github.com/gulobus/gulo/transports/kafka"
	gulorabbit "github.com/gulobus/gulo/transports/rabbitmq"
)

// What all instances share in Kafka and RabbitMQ.
const (
	KafkaTopic = "relayed"
	KafkaGroup = "shop"
	// KafkaPartitions gives each instance more than one, so that a rebalance moves some and leaves some.
	KafkaPartitions = 6
	RabbitQueue     = "shop"

	rabbitExchange = "relayed"
)

// BrokerSession is about how long Kafka and RabbitMQ wait for a silent instance. It is short, so that a freeze can outlast it.
const BrokerSession = 2 * time.Second

// usesBrokers reports whether messages also go through Kafka and RabbitMQ.
func (c Config) usesBrokers() bool { return c.KafkaAddr != "" }

func (s *shop) brokerHandlers() handlers.Set {
	if !s.usesBrokers() {
		return nil
	}
	transactional := handlers.Transactional()
	set := handlers.Set{handlers.Command(following[viaKafka](s), transactional), handlers.Command(following[viaRabbit](s), transactional)}
	if s.Build != NewBuild {
		return set
	}
	return append(set, handlers.Command(following[newViaKafka](s), transactional), handlers.Command(following[newViaRabbit](s), transactional))
}

// brokerCommands returns what an order sends through Kafka and RabbitMQ.
func (s *shop) brokerCommands(next func() followUp) []message.Message {
	if !s.usesBrokers() {
		return nil
	}
	commands := []message.Message{viaKafka(next()), viaKafka(next()), viaRabbit(next()), viaRabbit(next())}
	if s.Build != NewBuild {
		return commands
	}
	return append(commands, newViaKafka(next()), newViaRabbit(next()))
}

// attachKafka puts the new build's type on the shared topic, so that the old build reads it too.
func (s *shop) attachKafka() {
	endpoints := []gulokafka.Endpoint{gulokafka.Route[viaKafka](KafkaTopic), gulokafka.Listen(KafkaGroup, KafkaTopic)}
	if s.Build == NewBuild {
		endpoints = append(endpoints, gulokafka.Route[newViaKafka](KafkaTopic))
	}
	// Kafka tells its clients its own address, which would lead them around the proxy.
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, s.KafkaAddr)
	}
	gulokafka.New(s.bus, gulokafka.Options{
		Brokers: []string{s.KafkaAddr}, Timeout: BrokerSession,
		ClientOptions: []kgo.Opt{
			kgo.Dialer(dial), kgo.SessionTimeout(BrokerSession), kgo.HeartbeatInterval(BrokerSession / 8),
			kgo.RebalanceTimeout(2 * BrokerSession), // kfake can miscount who has joined, and then waits this out
		},
	}, endpoints...)
}

// attachRabbitMQ gives the new build's type a binding of its own, on the queue that the old build reads too.
func (s *shop) attachRabbitMQ() {
	const key, newKey = "relayed", "new"
	endpoints := []gulorabbit.Endpoint{gulorabbit.Route[viaRabbit](rabbitExchange, key)}
	bindings := []gulorabbit.ListenOption{gulorabbit.Bind(rabbitExchange, key)}
	if s.Build == NewBuild {
		endpoints = append(endpoints, gulorabbit.Route[newViaRabbit](rabbitExchange, newKey))
		bindings = append(bindings, gulorabbit.Bind(rabbitExchange, newKey))
	}
	gulorabbit.New(s.bus, gulorabbit.Options{
		URL: s.RabbitURL, Timeout: BrokerSession, Exchanges: []gulorabbit.Exchange{{Name: rabbitExchange}},
		Config: amqp.Config{Heartbeat: BrokerSession / 2}, // the server gives up after two
	}, append(endpoints, gulorabbit.Listen(RabbitQueue, bindings...))...)
}

func serveKafka(ctx context.Context, port string) error {
	number, err := strconv.Atoi(port)
	if err != nil {
		return err
	}
	cluster, err := kfake.NewCluster(
		kfake.Ports(number), kfake.ListenFn(servers.ListenLingering), kfake.DataDir("topics"), kfake.SyncWrites(),
		kfake.SeedTopics(KafkaPartitions, KafkaTopic), kfake.GroupMinSessionTimeout(BrokerSession),
	)
	if err != nil {
		return err
	}
	defer cluster.Close()
	fmt.Println(servers.ReadyLine)
	<-ctx.Done()
	return nil
}
