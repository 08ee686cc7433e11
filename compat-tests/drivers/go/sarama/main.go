// Drives Sarama.
package main

import (
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"

	"klamm.test/drivers/contract"
)

func main() { contract.Run(produce, consume) }

func produce(options contract.Options, records []contract.Record) error {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	if err := config.Producer.Compression.UnmarshalText([]byte(options.Codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer([]string{options.Bootstrap}, config)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, r := range records {
		message := &sarama.ProducerMessage{
			Topic:     options.Topic,
			Partition: r.Partition,
			Timestamp: time.UnixMilli(r.Timestamp),
			Key:       sarama.ByteEncoder(r.Key),
			Value:     sarama.ByteEncoder(r.Value),
		}
		for _, header := range r.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
		}
		messages = append(messages, message)
	}
	return producer.SendMessages(messages)
}

func consume(inputOpen context.Context, options contract.Options) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = contract.CommitInterval
	config.Consumer.Group.Session.Timeout = contract.Session
	config.Consumer.Group.Heartbeat.Interval = contract.Heartbeat
	config.Consumer.Group.InstanceId = options.Instance
	if options.Cooperative {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	}
	group, err := sarama.NewConsumerGroup([]string{options.Bootstrap}, options.Group, config)
	if err != nil {
		return err
	}
	// Consume returns at every rebalance, and whenever the broker is away.
	for inputOpen.Err() == nil {
		if err := group.Consume(inputOpen, []string{options.Topic}, printer{}); err != nil {
			log.Print(err)
			time.Sleep(contract.Heartbeat)
		}
	}
	return group.Close()
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		record := contract.Record{Partition: m.Partition, Offset: m.Offset, Timestamp: m.Timestamp.UnixMilli(), Key: m.Key, Value: m.Value}
		for _, header := range m.Headers {
			record.Headers = append(record.Headers, [2]string{string(header.Key), string(header.Value)})
		}
		record.Print()
		session.MarkMessage(m, "")
	}
	return nil
}
