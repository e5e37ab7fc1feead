import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** Welford's running means and co-moments of one series. A run loads one kind, so calls inline. */
interface Moments {
    Serde<Moments> SERDE = Serdes.serdeFrom(
            (topic, moments) -> moments == null ? null : moments.toBytes(),
            (topic, bytes) -> bytes == null ? null : fromBytes(bytes));
    JsonFactory JSON = new JsonFactory();

    /** The intercept comes first. */
    record Fit(long n, double[] estimates, double[] variances, double mse, double rSquared) {}

    Moments add(Reading reading);

    Fit computeFit();

    byte[] toBytes();

    static Moments createEmpty() {
        return Reading.HAS_MULTIPLE_PREDICTORS ? new MultipleMoments() : new SimpleMoments();
    }

    static Moments fromBytes(byte[] bytes) {
        return Reading.HAS_MULTIPLE_PREDICTORS
                ? new MultipleMoments(bytes)
                : new SimpleMoments(bytes);
    }

    default byte[] encodeSnapshot(String series) {
        var fit = computeFit();
        var bytes = new ByteArrayOutputStream(160 + 80 * fit.estimates.length);
        try (JsonGenerator out = JSON.createGenerator(bytes)) {
            out.writeStartObject();
            out.writeStringField("series", series);
            out.writeArrayFieldStart("coefficients");
            for (int i = 0; i < fit.estimates.length; i++) {
                out.writeStartObject();
                out.writeStringField("term", i == 0 ? "(Intercept)" : Reading.TERMS.get(i - 1));
                out.writeNumberField("estimate", fit.estimates[i]);
                out.writeNumberField("std_error", Math.sqrt(fit.variances[i]));
                out.writeEndObject();
            }
            out.writeEndArray();
            out.writeObjectFieldStart("fit");
            out.writeNumberField("nobs", fit.n);
            out.writeNumberField("mse", fit.mse);
            out.writeNumberField("r_squared", fit.rSquared);
            out.writeEndObject();
            out.writeEndObject();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return bytes.toByteArray();
    }
}
