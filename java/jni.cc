// The native half of UlnaDelegate.java. Android builds put it in libulna.so.
#include <jni.h>

#include "delegate/options.h"
#include "delegate/ulna.h"

namespace {

using namespace ulna::delegate;

// A Java array of strings, as C strings.
class Strings {
 public:
  Strings(JNIEnv* java, jobjectArray array) {
    if (!texts_.Allocate(java->GetArrayLength(array))) return;
    for (; count_ < texts_.size(); ++count_) {
      const auto string = static_cast<jstring>(java->GetObjectArrayElement(array, count_));
      texts_[count_] = static_cast<char*>(calloc(java->GetStringUTFLength(string) + 1, 1));
      if (!texts_[count_]) return;
      java->GetStringUTFRegion(string, 0, java->GetStringLength(string), texts_[count_]);
      java->DeleteLocalRef(string);
    }
    complete_ = true;
  }
  ~Strings() {
    while (count_) free(texts_[--count_]);
  }

  bool complete() const { return complete_; }
  char* const* data() const { return texts_.begin(); }
  size_t size() const { return count_; }

 private:
  Buffer<char*> texts_;
  size_t count_ = 0;
  bool complete_ = false;
};

jlong Throw(JNIEnv* java, const char* type, const char* message) {
  java->ThrowNew(java->FindClass(type), message);
  return 0;
}

}  // namespace

extern "C" JNIEXPORT jlong Java_ulna_UlnaDelegate_create(JNIEnv* java, jclass, jobjectArray java_keys,
                                                         jobjectArray java_values) {
  const Strings keys(java, java_keys), values(java, java_values);
  if (keys.complete() && values.complete()) {
    TfLiteDelegate* const delegate = ulna_delegate_create(keys.data(), values.data(), keys.size(), nullptr);
    if (delegate) return reinterpret_cast<intptr_t>(delegate);
    // The error callback takes no context, so the reason comes from parsing once more.
    UlnaOptions options;
    if (Text reason; !ParseOptions(keys.data(), values.data(), keys.size(), options, reason)) {
      return Throw(java, "java/lang/IllegalArgumentException", reason.c_str());
    }
  }
  return Throw(java, "java/lang/OutOfMemoryError", ulna_status_text(ULNA_OUT_OF_MEMORY));
}

extern "C" JNIEXPORT void Java_ulna_UlnaDelegate_destroy(JNIEnv*, jclass, jlong handle) {
  ulna_delegate_destroy(reinterpret_cast<TfLiteDelegate*>(static_cast<intptr_t>(handle)));
}
