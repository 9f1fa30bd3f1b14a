package ulna;

import java.util.Collections;
import java.util.Map;
import org.tensorflow.lite.Delegate;

/**
 * Runs models that {@code ulna convert} has written. Close it after the interpreters that use it.
 *
 * <pre>{@code
 * try (UlnaDelegate ulna = new UlnaDelegate();
 *     Interpreter interpreter = new Interpreter(model, new Interpreter.Options().addDelegate(ulna))) {
 *   interpreter.run(input, output);
 * }
 * }</pre>
 */
public final class UlnaDelegate implements Delegate {
  static {
    System.loadLibrary("ulna");
  }

  private long handle;

  public UlnaDelegate() {
    this(Collections.<String, String>emptyMap());
  }

  /**
   * @param options such as "number-of-threads" to "2"
   * @throws IllegalArgumentException if a key or a value is wrong
   */
  public UlnaDelegate(Map<String, String> options) {
    String[] keys = options.keySet().toArray(new String[0]);
    String[] values = new String[keys.length];
    for (int i = 0; i < keys.length; i++) {
      values[i] = options.get(keys[i]);
      if (keys[i] == null || values[i] == null) {
        throw new IllegalArgumentException("an option's key or value is null");
      }
    }
    handle = create(keys, values);
  }

  @Override
  public synchronized long getNativeHandle() {
    if (handle == 0) {
      throw new IllegalStateException("the delegate is closed");
    }
    return handle;
  }

  @Override
  public synchronized void close() {
    destroy(handle);
    handle = 0;
  }

  private static native long create(String[] keys, String[] values);

  private static native void destroy(long handle);
}
