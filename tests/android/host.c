#include <jni.h>

#include "../product/c_host.c"

JNIEXPORT void Java_App_run(JNIEnv* java, jclass app, jlong delegate) {
  run_model((struct TfLiteDelegate*)delegate, "model.ulna.tflite", "in", "out");
}
