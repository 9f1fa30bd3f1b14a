package org.tensorflow.lite;

/** The methods of LiteRT's interface of this name, which ships only for Android. */
public interface Delegate extends java.io.Closeable {
  long getNativeHandle();

  @Override
  default void close() {}
}
