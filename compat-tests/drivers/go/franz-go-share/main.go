// Drives franz-go's share consumer. The contract is in ../../README.md.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"klamm.test/drivers/contract"
)

const (
	renewal  = 200 * time.Millisecond
	renewals = 15
)

var verdicts = map[string]kgo.AckStatus{
	"accept": kgo.AckAccept, "release": kgo.AckRelease, "reject": kgo.AckReject, "renew": kgo.AckRenew,
}

func main() {
	if err := consume(contract.WhileInputIsOpen()); err != nil {
		log.Fatal(err)
	}
}

func consume(inputOpen context.Context) error {
	var options struct{ Bootstrap, Topic, Group, User, Password string }
	if err := json.Unmarshal([]byte(os.Args[1]), &options); err != nil {
		return err
	}
	settings := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(options.Bootstrap, ",")...),
		kgo.ShareGroup(options.Group),
		kgo.ConsumeTopics(options.Topic),
		kgo.FetchMaxWait(contract.FetchWait),
		kgo.MetadataMinAge(contract.FetchWait),
	}
	if options.User != "" {
		settings = append(settings, kgo.SASL(plain.Auth{User: options.User, Pass: options.Password}.AsMechanism()))
	}
	client, err := kgo.NewClient(settings...)
	if err != nil {
		return err
	}
	defer client.Close()
	for inputOpen.Err() == nil {
		fetches := client.PollFetches(inputOpen)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		for _, record := range fetches.Records() {
			if err := handle(client, record); err != nil {
				return err
			}
		}
		if err := client.FlushAcks(context.Background()); err != nil {
			return err
		}
	}
	return nil
}

func handle(client *kgo.Client, record *kgo.Record) error {
	line := map[string]any{
		"partition": record.Partition, "offset": record.Offset, "delivery": record.DeliveryCount(),
		"key": contract.Text(record.Key), "value": contract.Text(record.Value),
	}
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		return err
	}
	verdict := verdictOn(record)
	if verdict == kgo.AckRenew {
		for range renewals {
			time.Sleep(renewal)
			record.Ack(kgo.AckRenew)
			if err := client.FlushAcks(context.Background()); err != nil {
				return err
			}
		}
		verdict = kgo.AckAccept
	}
	record.Ack(verdict)
	return nil
}

func verdictOn(record *kgo.Record) kgo.AckStatus {
	for _, header := range record.Headers {
		if header.Key == "verdicts" {
			words := strings.Split(string(header.Value), ",")
			return verdicts[words[min(int(record.DeliveryCount()), len(words))-1]]
		}
	}
	return kgo.AckAccept
}
