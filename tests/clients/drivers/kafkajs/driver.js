'use strict';

const { once } = require('node:events');
const { ConfigResourceTypes, Kafka, Partitioners, logLevel } = require('kafkajs');

const PARTITIONS = 6;
const [command, bootstrap, topic, groupId, first, count] = process.argv.slice(2);
// The client logs to stdout unless it is told otherwise.
const logCreator = () => ({ log }) => console.error(JSON.stringify(log));
// A consumer tries its dead coordinator until the retries run out, and then joins as a new member. The group goes on
// once its old session has expired. With the defaults, that takes half a minute.
const retry = { retries: 8, maxRetryTime: 400 };
const timing = { sessionTimeout: 8000, heartbeatInterval: 200, maxWaitTimeInMs: 200 };
const kafka = new Kafka({ brokers: bootstrap.split(','), retry, logLevel: logLevel.WARN, logCreator });
const say = (...words) => console.log(words.join(' '));

async function using(client, work) {
  await client.connect();
  await work(client);
  await client.disconnect();
}

function round(roundsBefore) {
  const numbers = Array.from({ length: Number(count) }, (_, index) => Number(first) + roundsBefore * count + index);
  return numbers.map((number) => ({ value: String(number), partition: number % PARTITIONS }));
}

const createPartitioner = Partitioners.DefaultPartitioner;
const administering = (work) => () => using(kafka.admin(), work);

const commands = {
  create: administering((admin) =>
    admin.createTopics({ topics: [{ topic, numPartitions: PARTITIONS, replicationFactor: 3 }] }),
  ),

  produce: () =>
    using(kafka.producer({ createPartitioner }), (producer) => producer.send({ topic, messages: round(0), acks: -1 })),

  transact: () =>
    using(kafka.producer({ createPartitioner, transactionalId: topic, idempotent: true }), async (producer) => {
      for (const index of [0, 1, 2, 3]) {
        const transaction = await producer.transaction();
        await transaction.send({ topic, messages: round(index) });
        const topics = [{ topic, partitions: [{ partition: 0, offset: String(index + 1) }] }];
        await transaction.sendOffsets({ consumerGroupId: groupId, topics });
        await (index % 2 === 0 ? transaction.commit() : transaction.abort());
      }
    }),

  member: () =>
    using(kafka.consumer({ groupId, ...timing, retry }), async (consumer) => {
      const stopped = once(process, 'SIGTERM');
      const sayAssigned = ({ payload }) => say('assigned', ...(payload.memberAssignment[topic] ?? []));
      consumer.on(consumer.events.GROUP_JOIN, sayAssigned);
      await consumer.subscribe({ topics: [topic], fromBeginning: true });
      await consumer.run({ eachMessage: async ({ message }) => say('read', message.value) });
      await stopped;
    }),

  alter: administering(async (admin) => {
    await admin.createPartitions({ topicPartitions: [{ topic, count: 8 }] });
    const configEntries = [{ name: 'retention.ms', value: '3600000' }];
    await admin.alterConfigs({ resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries }] });
  }),

  describe: administering(async (admin) => {
    say('partitions', (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length);
    const resources = [{ type: ConfigResourceTypes.TOPIC, name: topic, configNames: ['retention.ms'] }];
    for (const entry of (await admin.describeConfigs({ resources })).resources[0].configEntries) {
      say(entry.configName, entry.configValue);
    }
    for (const listing of (await admin.listGroups()).groups) say('group', listing.groupId);
    say('state', (await admin.describeGroups([groupId])).groups[0].state);
    for (const { partition, offset } of (await admin.fetchOffsets({ groupId }))[0].partitions) {
      say('offset', partition, offset);
    }
  }),

  'delete-group': administering((admin) => admin.deleteGroups([groupId])),
  'delete-topic': administering((admin) => admin.deleteTopics({ topics: [topic] })),
};

commands[command]().catch((error) => {
  console.error(error);
  process.exit(1);
});
