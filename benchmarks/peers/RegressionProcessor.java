import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.kstream.internals.Change;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.internals.InternalProcessorContext;
import org.apache.kafka.streams.processor.internals.ProcessorNode;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.internals.CachedStateStore;

/** Adds each reading to its series' moments, and publishes the changed series at each commit. */
final class RegressionProcessor implements Processor<Bytes, byte[], Bytes, byte[]> {
    static final String STORE = "moments", SNAPSHOTS = "snapshots", REJECTED = "rejected";
    /** If positive, each tumbling window has its own key, which is cheaper than a window store. */
    static final long WINDOW_MS = Long.getLong("window.ms", 0);

    private InternalProcessorContext<Bytes, byte[]> context;
    private ProcessorNode<?, ?, ?, ?> node;
    private KeyValueStore<Bytes, Moments> store;

    @Override
    @SuppressWarnings("unchecked")
    public void init(ProcessorContext<Bytes, byte[]> context) {
        this.context = (InternalProcessorContext<Bytes, byte[]>) context;
        node = this.context.currentNode();
        store = context.getStateStore(STORE);
        // The internal hook behind the DSL's aggregates. No public one runs just before a commit.
        ((CachedStateStore<Bytes, Moments>) store).setFlushListener(this::publishSnapshot, false);
    }

    @Override
    public void process(Record<Bytes, byte[]> message) {
        var reading = Reading.parse(message.value());
        if (!reading.isValid()) {
            context.forward(message, REJECTED);
            return;
        }
        var key = message.key();
        if (WINDOW_MS > 0) {
            var series = key.get();
            var windowedKey = ByteBuffer.allocate(series.length + Long.BYTES).put(series);
            key = Bytes.wrap(windowedKey.putLong(reading.timeMs() / WINDOW_MS).array());
        }
        var moments = store.get(key);
        if (moments == null) {
            moments = Moments.createEmpty();
        }
        store.put(key, moments.add(reading));
    }

    private void publishSnapshot(Record<Bytes, Change<Moments>> change) {
        var storedKey = change.key().get();
        int seriesLength = storedKey.length - (WINDOW_MS > 0 ? Long.BYTES : 0);
        var series = new String(storedKey, 0, seriesLength, UTF_8);
        var key = Bytes.wrap(("pressure/" + series).getBytes(UTF_8));
        var snapshot = change.value().newValue.encodeSnapshot(series);
        var previousNode = context.currentNode();
        context.setCurrentNode(node);
        try {
            context.forward(new Record<>(key, snapshot, change.timestamp()), SNAPSHOTS);
        } finally {
            context.setCurrentNode(previousNode);
        }
    }
}
