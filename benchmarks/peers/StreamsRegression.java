import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.state.Stores;

/**
 * Fits pressure to the predictors in {@code -Dterms} for each sensor, exactly once. It uses the
 * Processor API, which spares each record the DSL's extra nodes and store wrappers.
 *
 * <p>Arguments: broker address, group, input topic, output topic, state directory.
 */
public final class StreamsRegression {
    public static void main(String[] arguments) {
        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[1]);
        settings.put("state.dir", arguments[4]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 1000);
        settings.put("num.stream.threads", 2);
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("max.poll.records", 10_000);
        settings.put("receive.buffer.bytes", -1);

        var topology = buildTopology(arguments[2], arguments[3], arguments[1] + "-rejected");
        var streams = new KafkaStreams(topology, settings);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static Topology buildTopology(String source, String sink, String rejected) {
        var store = Stores.keyValueStoreBuilder(
                Stores.inMemoryKeyValueStore(RegressionProcessor.STORE),
                Serdes.Bytes(), Moments.SERDE);
        var keys = Serdes.Bytes();
        var bodies = Serdes.ByteArray();
        return new Topology()
                .addSource("readings", keys.deserializer(), bodies.deserializer(), source)
                .addProcessor("regression", RegressionProcessor::new, "readings")
                .addStateStore(store.withCachingEnabled(), "regression")
                .addSink(RegressionProcessor.SNAPSHOTS, sink,
                        keys.serializer(), bodies.serializer(), "regression")
                .addSink(RegressionProcessor.REJECTED, rejected,
                        keys.serializer(), bodies.serializer(), "regression");
    }
}
