'use strict';

// Writes one record over a secured connection. Arguments: the topic, the value, and the client's options as JSON.
const { Kafka, Partitioners, logLevel } = require('kafkajs');

const [topic, value, options] = process.argv.slice(2);
const kafka = new Kafka({ ...JSON.parse(options), connectionTimeout: 20000, authenticationTimeout: 20000, logLevel: logLevel.NOTHING });

async function main() {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages: [{ value }], acks: -1 });
  await producer.disconnect();
}

main().catch((error) => {
  console.error(error.message);
  process.exit(1);
});
