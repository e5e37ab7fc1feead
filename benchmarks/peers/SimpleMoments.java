import java.nio.ByteBuffer;

/** Moments of one predictor, serialized in 48 bytes. */
final class SimpleMoments implements Moments {
    private long n;
    private double meanX, meanY, sxx, sxy, syy;

    SimpleMoments() {}

    SimpleMoments(byte[] bytes) {
        var in = ByteBuffer.wrap(bytes);
        n = in.getLong();
        meanX = in.getDouble();
        meanY = in.getDouble();
        sxx = in.getDouble();
        sxy = in.getDouble();
        syy = in.getDouble();
    }

    @Override
    public Moments add(Reading reading) {
        double x = reading.temp(), y = reading.pressure();
        double dx = x - meanX, dy = y - meanY;
        n++;
        meanX += dx / n;
        meanY += dy / n;
        sxx += dx * (x - meanX);
        sxy += dx * (y - meanY);
        syy += dy * (y - meanY);
        return this;
    }

    @Override
    public Fit computeFit() {
        double slope = sxy / sxx, sse = syy - slope * sxy, mse = sse / (n - 2);
        double[] estimates = {meanY - slope * meanX, slope};
        double[] variances = {mse * (1.0 / n + meanX * meanX / sxx), mse / sxx};
        return new Fit(n, estimates, variances, mse, 1 - sse / syy);
    }

    @Override
    public byte[] toBytes() {
        return ByteBuffer.allocate(48).putLong(n).putDouble(meanX).putDouble(meanY)
                .putDouble(sxx).putDouble(sxy).putDouble(syy).array();
    }
}
