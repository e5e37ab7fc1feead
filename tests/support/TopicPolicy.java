import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** The restrictions of managed clusters. A topic's name selects one, so that tests share a broker. */
public class TopicPolicy implements CreateTopicPolicy {
    private static final long MIN_SEGMENT_BYTES = 50 << 20;
    private static final long MIN_SEGMENT_MS = 4 * 3_600_000;
    private static final Set<String> ALLOWED_KEYS =
            Set.of("cleanup.policy", "retention.ms", "retention.bytes");

    @Override
    public void validate(RequestMetadata request) {
        request.configs().forEach((key, value) -> {
            if (isRefused(request.topic(), key, value)) {
                throw new PolicyViolationException("The topic policy forbids this request.");
            }
        });
    }

    private static boolean isRefused(String topic, String key, String value) {
        if (topic.contains("-allowlist")) {
            return !ALLOWED_KEYS.contains(key);
        }
        return topic.contains("-minimums") && switch (key) {
            case "segment.bytes" -> Long.parseLong(value) < MIN_SEGMENT_BYTES;
            case "segment.ms" -> Long.parseLong(value) < MIN_SEGMENT_MS;
            default -> false;
        };
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
