import java.util.Map;
import ulna.UlnaDelegate;

/** Uses the delegate as an app does, with c_host.c in place of LiteRT's Java interpreter. */
public class App {
  private static native void run(long delegate);

  public static void main(String[] arguments) {
    System.loadLibrary("host");
    new UlnaDelegate().close();
    UlnaDelegate delegate = new UlnaDelegate(Map.of("number-of-threads", "2", "logging-severity", "info"));
    run(delegate.getNativeHandle());
    delegate.close();
    delegate.close();
    printFailure(delegate::getNativeHandle);
    printFailure(() -> new UlnaDelegate(Map.of("threads", "2")));
  }

  private static void printFailure(Runnable action) {
    try {
      action.run();
    } catch (RuntimeException error) {
      System.out.println(error);
    }
  }
}
