// Logs in with franz-go. The contract is in ../../README.md.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type visit struct {
	Bootstrap, Topic, Protocol, Mechanism, User, Password, Token, Authority, Identity string
	Records                                                                           int
}

func main() {
	var visits []visit
	if err := json.NewDecoder(os.Stdin).Decode(&visits); err != nil {
		log.Fatal(err)
	}
	var all sync.WaitGroup
	for _, v := range visits {
		all.Go(func() {
			line := map[string]string{"topic": v.Topic}
			if value, err := v.writeAndRead(); err != nil {
				line["error"] = err.Error()
			} else {
				line["read"] = value
			}
			_ = json.NewEncoder(os.Stdout).Encode(line)
		})
	}
	all.Wait()
}

func (v visit) writeAndRead() (string, error) {
	settings, err := v.settings()
	if err != nil {
		return "", err
	}
	client, err := kgo.NewClient(settings...)
	if err != nil {
		return "", err
	}
	defer client.Close()
	ctx := context.Background()
	if err := client.Ping(ctx); err != nil {
		return "", err
	}
	for range v.Records {
		if err := client.ProduceSync(ctx, kgo.StringRecord(v.Topic)).FirstErr(); err != nil {
			return "", err
		}
		time.Sleep(100 * time.Millisecond)
	}
	client.AddConsumeTopics(v.Topic)
	fetches := client.PollFetches(ctx)
	if err := fetches.Err(); err != nil {
		return "", err
	}
	return string(fetches.Records()[0].Value), nil
}

func (v visit) settings() ([]kgo.Opt, error) {
	settings := []kgo.Opt{
		kgo.SeedBrokers(v.Bootstrap),
		kgo.DefaultProduceTopic(v.Topic),
		kgo.MetadataMinAge(100 * time.Millisecond),
	}
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: v.User, Pass: v.Password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: v.User, Pass: v.Password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: v.User, Pass: v.Password}.AsSha512Mechanism(),
		"OAUTHBEARER":   oauth.Auth{Token: v.Token}.AsMechanism(),
	}
	if v.Mechanism != "" {
		settings = append(settings, kgo.SASL(mechanisms[v.Mechanism]))
	}
	if !strings.Contains(v.Protocol, "SSL") {
		return settings, nil
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	trusted, err := os.ReadFile(v.Authority)
	config.RootCAs.AppendCertsFromPEM(trusted)
	if err == nil && v.Identity != "" {
		config.Certificates = make([]tls.Certificate, 1)
		config.Certificates[0], err = tls.LoadX509KeyPair(v.Identity, v.Identity)
	}
	return append(settings, kgo.DialTLSConfig(config)), err
}
