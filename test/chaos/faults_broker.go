package main

import (
	"context"
	"math/rand/v2"

	"github.com/gulobus/gulo/internal/pause"
	"github.com/gulobus/gulo/test/chaos/shop"
)

func (l *load) cutKafka(ctx context.Context, dice *rand.Rand) error {
	return cut(ctx, dice, l.brokers.toKafka)
}

func (l *load) killKafka(ctx context.Context, dice *rand.Rand) error {
	l.brokers.kafka.Kill()
	pause.For(ctx, aroundLease(dice)) // it starts too quickly to be missed
	return l.brokers.kafka.Start(ctx)
}

func (l *load) cutRabbit(ctx context.Context, dice *rand.Rand) error {
	return cut(ctx, dice, l.brokers.toRabbit)
}

func (l *load) killRabbit(ctx context.Context, _ *rand.Rand) error {
	l.brokers.rabbit.Kill()
	return l.brokers.rabbit.Start(ctx)
}

// alarmRabbit blocks publishers for longer than they wait for a confirmation.
func (l *load) alarmRabbit(ctx context.Context, dice *rand.Rand) error {
	_, err := l.brokers.rabbit.Control(ctx, "set_vm_memory_high_watermark", "0")
	if err != nil {
		return err
	}
	pause.For(ctx, shop.BrokerSession+aroundLease(dice))
	_, err = l.brokers.rabbit.Control(ctx, "set_vm_memory_high_watermark", memoryWatermark)
	return err
}
