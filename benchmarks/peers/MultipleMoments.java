import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;

/**
 * Moments of several predictors: the count, the means, and the lower triangle of co-moments, with
 * the response last. Updating the stored bytes directly avoids serializing for each reading.
 */
final class MultipleMoments implements Moments {
    private static final VarHandle DOUBLES =
            MethodHandles.byteArrayViewVarHandle(double[].class, ByteOrder.LITTLE_ENDIAN);
    private static final int PREDICTOR_COUNT = Reading.TERMS.size();
    private static final int VARIABLE_COUNT = PREDICTOR_COUNT + 1;
    private static final int COUNT = 0, MEANS = 1, COMOMENTS = MEANS + VARIABLE_COUNT;

    private final byte[] bytes;

    MultipleMoments() {
        this(new byte[Double.BYTES * getComomentIndex(VARIABLE_COUNT, 0)]);
    }

    MultipleMoments(byte[] bytes) {
        this.bytes = bytes;
    }

    @Override
    public Moments add(Reading reading) {
        var deviation = new double[VARIABLE_COUNT];
        deviation[0] = reading.temp();
        System.arraycopy(reading.otherPredictors(), 0, deviation, 1, PREDICTOR_COUNT - 1);
        deviation[PREDICTOR_COUNT] = reading.pressure();
        addToValue(COUNT, 1);
        double weight = 1 / get(COUNT);
        for (int i = 0; i < VARIABLE_COUNT; i++) {
            deviation[i] -= get(MEANS + i);
            addToValue(MEANS + i, weight * deviation[i]);
            double scaled = (1 - weight) * deviation[i];
            for (int j = 0, row = getComomentIndex(i, 0); j <= i; j++) {
                addToValue(row + j, scaled * deviation[j]);
            }
        }
        return this;
    }

    /** Sweeping the predictors leaves their negated inverse, the slopes and the residual sum. */
    @Override
    public Fit computeFit() {
        var a = new double[VARIABLE_COUNT][VARIABLE_COUNT];
        for (int i = 0; i < VARIABLE_COUNT; i++) {
            for (int j = 0; j <= i; j++) {
                a[i][j] = a[j][i] = get(getComomentIndex(i, j));
            }
        }
        double n = get(COUNT), syy = a[PREDICTOR_COUNT][PREDICTOR_COUNT];
        for (int pivot = 0; pivot < PREDICTOR_COUNT; pivot++) {
            sweep(a, pivot);
        }
        double sse = a[PREDICTOR_COUNT][PREDICTOR_COUNT], mse = sse / (n - VARIABLE_COUNT);
        double[] estimates = new double[VARIABLE_COUNT], variances = new double[VARIABLE_COUNT];
        estimates[0] = get(MEANS + PREDICTOR_COUNT);
        variances[0] = mse / n;
        for (int i = 0; i < PREDICTOR_COUNT; i++) {
            estimates[i + 1] = a[i][PREDICTOR_COUNT];
            variances[i + 1] = -mse * a[i][i];
            estimates[0] -= a[i][PREDICTOR_COUNT] * get(MEANS + i);
            for (int j = 0; j < PREDICTOR_COUNT; j++) {
                variances[0] -= mse * a[i][j] * get(MEANS + i) * get(MEANS + j);
            }
        }
        return new Fit((long) n, estimates, variances, mse, 1 - sse / syy);
    }

    @Override
    public byte[] toBytes() {
        return bytes;
    }

    private static void sweep(double[][] a, int pivot) {
        double[] row = a[pivot].clone();
        for (int i = 0; i < VARIABLE_COUNT; i++) {
            for (int j = 0; j < VARIABLE_COUNT; j++) {
                a[i][j] -= row[i] * row[j] / row[pivot];
            }
        }
        for (int i = 0; i < VARIABLE_COUNT; i++) {
            a[i][pivot] = a[pivot][i] = row[i] / row[pivot];
        }
        a[pivot][pivot] = -1 / row[pivot];
    }

    private static int getComomentIndex(int i, int j) {
        return COMOMENTS + i * (i + 1) / 2 + j;
    }

    private double get(int index) {
        return (double) DOUBLES.get(bytes, index * Double.BYTES);
    }

    private void addToValue(int index, double amount) {
        DOUBLES.set(bytes, index * Double.BYTES, get(index) + amount);
    }
}
