package gulokafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/gulobus/gulo/internal/broker"
)

// client is a franz-go client whose every wait is bounded.
type client struct {
	*kgo.Client
	timeout time.Duration
	abort   context.CancelFunc
	closing sync.Once
	// lastConnect says why the cluster is silent, which a request that ran out of time does not.
	lastConnect broker.Condition
}

func newClient(options []kgo.Opt, timeout time.Duration) (_ *client, err error) {
	ctx, abort := context.WithCancel(context.Background())
	c := &client{timeout: timeout, abort: abort}
	c.Client, err = kgo.NewClient(append(options, kgo.WithContext(ctx), kgo.WithHooks(c))...)
	if err != nil {
		abort()
		return nil, err
	}
	return c, nil
}

// OnBrokerConnect is franz-go's hook.
func (c *client) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	c.lastConnect.Set(err)
}

// close says goodbye to the group, unless the cluster is slow to answer.
func (c *client) close() {
	defer c.abort()
	defer time.AfterFunc(time.Second, c.abort).Stop()
	c.closing.Do(c.CloseAllowingRebalance)
}

// topicState is what the cluster says of a topic. Before Kafka 2.8 its id is zero.
type topicState struct {
	id         [16]byte
	partitions int
}

func (c *client) ping(ctx context.Context) error {
	_, err := c.metadata(ctx, []kmsg.MetadataRequestTopic{}) // nil would ask for all
	return err
}

func (c *client) describe(ctx context.Context, topic string) (topicState, error) {
	topics, err := c.metadata(ctx, []kmsg.MetadataRequestTopic{{Topic: &topic}})
	if err != nil {
		return topicState{}, err
	}
	if len(topics) != 1 {
		return topicState{}, fmt.Errorf("the cluster described %d topics for %s", len(topics), topic)
	}
	err = kerr.ErrorForCode(topics[0].ErrorCode)
	if err != nil {
		return topicState{}, fmt.Errorf("topic %s: %w", topic, err)
	}
	return topicState{topics[0].TopicID, len(topics[0].Partitions)}, nil
}

func (c *client) metadata(ctx context.Context, topics []kmsg.MetadataRequestTopic) ([]kmsg.MetadataResponseTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.AllowAutoTopicCreation = topics, c.OptValue(kgo.AllowAutoTopicCreation) == true
	response, err := request.RequestWith(ctx, c)
	if err != nil && ctx.Err() != nil {
		return nil, errors.Join(fmt.Errorf("the cluster did not answer: %w", err), c.lastConnect.Err())
	}
	if err != nil {
		return nil, err
	}
	return response.Topics, nil
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func isDenial(err error) bool {
	return isAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed)
}

// isMistake reports whether err comes from the configuration, and so will not pass by itself.
func isMistake(err error) bool {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || isDenial(err) || errors.Is(err, kerr.UnknownTopicOrPartition)
}
