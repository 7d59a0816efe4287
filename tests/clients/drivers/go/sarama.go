package main

import (
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/IBM/sarama"
)

var saramaCommands = map[string]func(){
	"create": func() {
		detail := sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: replicas}
		check(saramaAdmin().CreateTopic(topic, &detail, false))
	},

	"produce": func() {
		producer := must(sarama.NewSyncProducer(bootstrap, saramaConfig()))
		var messages []*sarama.ProducerMessage
		for _, number := range numbers() {
			value := sarama.StringEncoder(strconv.Itoa(number))
			messages = append(messages, &sarama.ProducerMessage{Topic: topic, Partition: int32(number % partitions), Value: value})
		}
		check(producer.SendMessages(messages))
		check(producer.Close())
	},

	"member": func() {
		consumer := must(sarama.NewConsumerGroup(bootstrap, group, saramaConfig()))
		// Consume returns at each rebalance, and when it loses its coordinator.
		for stopping.Err() == nil {
			if err := consumer.Consume(stopping, []string{topic}, saramaHandler{}); err != nil {
				log.Print(err)
				time.Sleep(100 * time.Millisecond)
			}
		}
		check(consumer.Close())
	},

	"alter": func() {
		admin, value := saramaAdmin(), retentionMs
		check(admin.CreatePartitions(topic, grownPartitions, nil, false))
		edit := sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}
		edits := map[string]sarama.IncrementalAlterConfigsEntry{"retention.ms": edit}
		check(admin.IncrementalAlterConfig(sarama.TopicResource, topic, edits, false))
	},

	"describe": func() {
		admin := saramaAdmin()
		described := must(admin.ListTopics())[topic]
		fmt.Println("partitions", described.NumPartitions)
		fmt.Println("retention.ms", *described.ConfigEntries["retention.ms"])
		for name := range must(admin.ListConsumerGroups()) {
			fmt.Println("group", name)
		}
		fmt.Println("state", must(admin.DescribeConsumerGroups([]string{group}))[0].State)
		for partition, committed := range must(admin.ListConsumerGroupOffsets(group, nil)).Blocks[topic] {
			fmt.Println("offset", partition, committed.Offset)
		}
	},

	"delete-group": func() { check(saramaAdmin().DeleteConsumerGroup(group)) },
	"delete-topic": func() { check(saramaAdmin().DeleteTopic(topic)) },
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Retry.Max = 100
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.Offsets.AutoCommit.Interval = 100 * time.Millisecond
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return config
}

func saramaAdmin() sarama.ClusterAdmin {
	return must(sarama.NewClusterAdmin(bootstrap, saramaConfig()))
}

type saramaHandler struct{}

func (saramaHandler) Setup(session sarama.ConsumerGroupSession) error {
	sayAssigned(session.Claims()[topic])
	return nil
}

func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error {
	fmt.Println("assigned")
	return nil
}

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println("read", string(message.Value))
		session.MarkMessage(message, "")
	}
	return nil
}
