package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
)

var kafkaGoCommands = map[string]func(){
	"create": func() {
		topics := []kafka.TopicConfig{{Topic: topic, NumPartitions: partitions, ReplicationFactor: replicas}}
		check(must(kafkaGoClient().CreateTopics(stopping, &kafka.CreateTopicsRequest{Topics: topics})).Errors[topic])
	},

	"limit": func() {
		entry := kafka.AlterClientQuotaEntry{
			Entities: []kafka.AlterClientQuotaEntity{{EntityType: "client-id", EntityName: group}},
			Ops:      []kafka.AlterClientQuotaOps{{Key: "producer_byte_rate", Value: 1e5}, {Key: "consumer_byte_rate", Value: 1e5}},
		}
		request := kafka.AlterClientQuotasRequest{Entries: []kafka.AlterClientQuotaEntry{entry}}
		check(must(kafkaGoClient().AlterClientQuotas(stopping, &request)).Entries[0].Error)
		filter := kafka.DescribeClientQuotasRequest{
			Components: []kafka.DescribeClientQuotasRequestComponent{{EntityType: "client-id", Match: group}},
		}
		for _, quota := range must(kafkaGoClient().DescribeClientQuotas(stopping, &filter)).Entries[0].Values {
			fmt.Println(quota.Key, quota.Value)
		}
	},

	"produce": func() {
		byValue := func(message kafka.Message, _ ...int) int {
			return must(strconv.Atoi(string(message.Value))) % partitions
		}
		writer := kafka.Writer{
			Addr:         kafka.TCP(bootstrap...),
			Topic:        topic,
			Balancer:     kafka.BalancerFunc(byValue),
			RequiredAcks: kafka.RequireAll,
			BatchTimeout: 10 * time.Millisecond,
			MaxAttempts:  100,
		}
		var messages []kafka.Message
		for _, number := range numbers() {
			messages = append(messages, kafka.Message{Value: []byte(strconv.Itoa(number))})
		}
		check(writer.WriteMessages(stopping, messages...))
		check(writer.Close())
	},

	"member": func() {
		consumer := must(kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
			ID:                group,
			Brokers:           bootstrap,
			Topics:            []string{topic},
			HeartbeatInterval: 200 * time.Millisecond,
			JoinGroupBackoff:  200 * time.Millisecond,
			ErrorLogger:       log.Default(),
		}))
		for stopping.Err() == nil {
			if generation, err := consumer.Next(stopping); err == nil {
				kafkaGoConsume(generation)
			}
		}
		check(consumer.Close())
	},

	"alter": func() {
		client := kafkaGoClient()
		topics := []kafka.TopicPartitionsConfig{{Name: topic, Count: grownPartitions}}
		check(must(client.CreatePartitions(stopping, &kafka.CreatePartitionsRequest{Topics: topics})).Errors[topic])
		resources := []kafka.IncrementalAlterConfigsRequestResource{{
			ResourceType: kafka.ResourceTypeTopic,
			ResourceName: topic,
			Configs:      []kafka.IncrementalAlterConfigsRequestConfig{{Name: "retention.ms", Value: retentionMs}},
		}}
		request := kafka.IncrementalAlterConfigsRequest{Resources: resources}
		check(must(client.IncrementalAlterConfigs(stopping, &request)).Resources[0].Error)
	},

	"describe": func() {
		client := kafkaGoClient()
		metadata := must(client.Metadata(stopping, &kafka.MetadataRequest{Topics: []string{topic}}))
		fmt.Println("partitions", len(metadata.Topics[0].Partitions))
		resources := []kafka.DescribeConfigRequestResource{
			{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"retention.ms"}},
		}
		configs := must(client.DescribeConfigs(stopping, &kafka.DescribeConfigsRequest{Resources: resources}))
		for _, entry := range configs.Resources[0].ConfigEntries {
			fmt.Println(entry.ConfigName, entry.ConfigValue)
		}
		for _, listing := range must(client.ListGroups(stopping, &kafka.ListGroupsRequest{})).Groups {
			fmt.Println("group", listing.GroupID)
		}
		groups := must(client.DescribeGroups(stopping, &kafka.DescribeGroupsRequest{GroupIDs: []string{group}}))
		fmt.Println("state", groups.Groups[0].GroupState)
		for _, committed := range must(client.OffsetFetch(stopping, &kafka.OffsetFetchRequest{GroupID: group})).Topics[topic] {
			fmt.Println("offset", committed.Partition, committed.CommittedOffset)
		}
	},

	"delete-group": func() {
		check(must(kafkaGoClient().DeleteGroups(stopping, &kafka.DeleteGroupsRequest{GroupIDs: []string{group}})).Errors[group])
	},

	"delete-topic": func() {
		check(must(kafkaGoClient().DeleteTopics(stopping, &kafka.DeleteTopicsRequest{Topics: []string{topic}})).Errors[topic])
	},
}

func kafkaGoClient() *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP(bootstrap...)}
}

// kafkaGoConsume starts a reader for each partition. When one of them returns, the generation ends.
func kafkaGoConsume(generation *kafka.Generation) {
	var owned []int
	for _, assignment := range generation.Assignments[topic] {
		owned = append(owned, assignment.ID)
	}
	sayAssigned(owned)
	for _, assignment := range generation.Assignments[topic] {
		partition, offset := assignment.ID, assignment.Offset
		generation.Start(func(ctx context.Context) {
			reader := kafka.NewReader(kafka.ReaderConfig{
				Brokers:     bootstrap,
				Topic:       topic,
				Partition:   partition,
				MaxWait:     500 * time.Millisecond,
				ErrorLogger: log.Default(),
			})
			defer reader.Close()
			check(reader.SetOffset(offset))
			for {
				message, err := reader.ReadMessage(ctx)
				if err == nil {
					fmt.Println("read", string(message.Value))
					err = generation.CommitOffsets(map[string]map[int]int64{topic: {partition: message.Offset + 1}})
				}
				if err != nil {
					log.Print(err)
					return
				}
			}
		})
	}
}
