import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadFeature;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * The fields of a message that the regression uses. The series is the record's key, so it is not
 * decoded. With several predictors, {@code otherPredictors} has those after temp.
 */
record Reading(double temp, double[] otherPredictors, double pressure, long timeMs) {
    static final List<String> TERMS = List.of(System.getProperty("terms", "temp").split(","));
    static final boolean HAS_MULTIPLE_PREDICTORS = TERMS.size() > 1;
    private static final Map<String, Integer> INDEX_BY_TERM = new HashMap<>();
    private static final JsonFactory JSON = JsonFactory.builder()
            .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
            .build();

    static {
        // Jackson interns names, so these are then found without comparing characters.
        TERMS.stream().skip(1)
                .forEach(term -> INDEX_BY_TERM.put(term.intern(), INDEX_BY_TERM.size()));
    }

    static Reading parse(byte[] body) {
        double temp = Double.NaN, pressure = Double.NaN;
        double[] otherPredictors =
                HAS_MULTIPLE_PREDICTORS ? new double[INDEX_BY_TERM.size()] : null;
        if (HAS_MULTIPLE_PREDICTORS) {
            Arrays.fill(otherPredictors, Double.NaN);
        }
        long timeMs = 0;
        try (JsonParser in = JSON.createParser(body)) {
            if (in.nextToken() == JsonToken.START_OBJECT) {
                for (String field; (field = in.nextFieldName()) != null; ) {
                    in.nextToken();
                    switch (field) {
                        case "temp" -> temp = in.getDoubleValue();
                        case "pressure" -> pressure = in.getDoubleValue();
                        case "ts" ->
                                timeMs = RegressionProcessor.WINDOW_MS > 0 ? in.getLongValue() : 0;
                        default -> {
                            Integer termIndex =
                                    HAS_MULTIPLE_PREDICTORS ? INDEX_BY_TERM.get(field) : null;
                            if (termIndex == null) {
                                in.skipChildren();
                            } else {
                                otherPredictors[termIndex] = in.getDoubleValue();
                            }
                        }
                    }
                }
            }
        } catch (IOException malformed) {
            temp = Double.NaN;
        }
        return new Reading(temp, otherPredictors, pressure, timeMs);
    }

    boolean isValid() {
        for (int i = 0; HAS_MULTIPLE_PREDICTORS && i < otherPredictors.length; i++) {
            if (!Double.isFinite(otherPredictors[i])) {
                return false;
            }
        }
        return Double.isFinite(temp) && Double.isFinite(pressure);
    }
}
