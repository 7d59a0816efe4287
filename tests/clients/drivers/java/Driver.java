import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.AbortTransactionSpec;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** GROUP_PROTOCOL chooses between classic and consumer (KIP-848). */
public final class Driver {
    private static final int PARTITIONS = 6;

    private final Map<String, Object> config = new HashMap<>();
    private final String topic;
    private final String group;
    private volatile boolean stopping;

    private Driver(String bootstrap, String topic, String group) {
        config.put("bootstrap.servers", bootstrap);
        this.topic = topic;
        this.group = group;
    }

    public static void main(String[] args) throws Exception {
        var driver = new Driver(args[1], args[2], args[3]);
        switch (args[0]) {
            case "produce" -> driver.produce(Integer.parseInt(args[4]), Integer.parseInt(args[5]));
            case "transact" -> driver.transact(Integer.parseInt(args[4]), Integer.parseInt(args[5]));
            case "rescue" -> driver.rescue(Integer.parseInt(args[4]), Integer.parseInt(args[5]));
            case "member" -> driver.member();
            default -> driver.administer(args[0]);
        }
    }

    private void produce(int first, int count) throws Exception {
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            send(producer, first, count, PARTITIONS);
        }
    }

    private void send(KafkaProducer<String, String> producer, int first, int count, int partitions) throws Exception {
        var sent = new ArrayList<Future<?>>();
        for (int number = first; number < first + count; number++) {
            sent.add(producer.send(new ProducerRecord<>(topic, number % partitions, null, "" + number)));
        }
        for (var future : sent) {
            future.get();
        }
    }

    private KafkaProducer<String, String> transactional() {
        var own = new HashMap<>(config);
        own.put("transactional.id", topic);
        var producer = new KafkaProducer<>(own, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    private void transact(int first, int count) throws Exception {
        try (var producer = transactional()) {
            for (int index = 0; index < 4; index++) {
                producer.beginTransaction();
                send(producer, first + index * count, count, PARTITIONS);
                var offsets = Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(index + 1));
                producer.sendOffsetsToTransaction(offsets, new ConsumerGroupMetadata(group));
                if (index % 2 == 0) {
                    producer.commitTransaction();
                } else {
                    producer.abortTransaction();
                }
            }
        }
    }

    private void rescue(int first, int count) throws Exception {
        var producer = transactional();
        producer.beginTransaction();
        send(producer, first, count, 1);
        // A patient close would abort it.
        producer.close(Duration.ZERO);
        var partition = new TopicPartition(topic, 0);
        try (var admin = Admin.create(config)) {
            var listed = admin.listTransactions().all().get().iterator().next().transactionalId();
            say("state " + admin.describeTransactions(List.of(listed)).description(listed).get().state());
            var open = admin.describeProducers(List.of(partition)).all().get().get(partition).activeProducers().get(0);
            say("first offset " + open.currentTransactionStartOffset().getAsLong());
            var features = admin.describeFeatures().featureMetadata().get().finalizedFeatures();
            say("level " + features.get("transaction.version").maxVersionLevel());
            var epoch = (short) open.producerEpoch();
            var spec = new AbortTransactionSpec(partition, open.producerId(), epoch, open.coordinatorEpoch().orElse(0));
            admin.abortTransaction(spec).all().get();
        }
    }

    private void member() {
        var protocol = System.getenv("GROUP_PROTOCOL");
        config.putAll(Map.of("group.id", group, "group.protocol", protocol, "isolation.level", "read_committed"));
        config.putAll(Map.of("auto.offset.reset", "earliest", "auto.commit.interval.ms", 100));
        if (protocol.equals("classic")) {
            config.put("heartbeat.interval.ms", 200);
        }
        var closed = stopOnSigterm();
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            Set<TopicPartition> owned = Set.of();
            while (!stopping) {
                var records = consumer.poll(Duration.ofMillis(50));
                if (!owned.equals(consumer.assignment())) {
                    owned = Set.copyOf(consumer.assignment());
                    say("assigned" + owned.stream().map(p -> " " + p.partition()).collect(Collectors.joining()));
                }
                records.forEach(record -> say("read " + record.value()));
            }
        }
        closed.countDown();
    }

    /** The exit code is 0 only if the main thread opens the latch before it ends. */
    private CountDownLatch stopOnSigterm() {
        var closed = new CountDownLatch(1);
        var main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            try {
                main.join();
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
            Runtime.getRuntime().halt((int) closed.getCount());
        }));
        return closed;
    }

    private void administer(String command) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        try (var admin = Admin.create(config)) {
            switch (command) {
                case "create" -> admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 3))).all().get();
                case "alter" -> {
                    admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(8))).all().get();
                    var edit = new AlterConfigOp(new ConfigEntry("retention.ms", "3600000"), AlterConfigOp.OpType.SET);
                    admin.incrementalAlterConfigs(Map.of(resource, List.of(edit))).all().get();
                }
                case "describe" -> describe(admin, resource);
                case "delete-group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
                case "delete-topic" -> admin.deleteTopics(List.of(topic)).all().get();
                default -> throw new IllegalArgumentException(command);
            }
        }
    }

    private void describe(Admin admin, ConfigResource resource) throws Exception {
        say("partitions " + admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size());
        var configs = admin.describeConfigs(List.of(resource)).all().get().get(resource);
        say("retention.ms " + configs.get("retention.ms").value());
        admin.listConsumerGroups().all().get().forEach(listing -> say("group " + listing.groupId()));
        say("state " + admin.describeConsumerGroups(List.of(group)).all().get().get(group).state());
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        offsets.forEach((partition, committed) -> say("offset " + partition.partition() + " " + committed.offset()));
    }

    private static void say(String line) {
        System.out.println(line);
    }
}
