#include "delegate/log.h"

#include <stdarg.h>
#include <stdio.h>

#ifdef ULNA_LOGCAT
#include <android/log.h>
#endif

void ulna_log(const UlnaOptions* options, UlnaSeverity severity, const char* text) {
  if (severity < options->severity) return;
  fprintf(stderr, "ulna: %s\n", text);
#ifdef ULNA_LOGCAT
  // An app's stderr leads nowhere. Android's priorities are in the order of ours.
  __android_log_write(int{ANDROID_LOG_DEBUG} + severity, "ulna", text);
#endif
}

namespace ulna::delegate {
namespace {

template <typename T>
void DumpIntegers(const TfLiteTensor& tensor) {
  const T* values = static_cast<const T*>(tensor.data);
  for (size_t i = 0; i < tensor.bytes / sizeof(T); ++i) {
    fprintf(stderr, i ? ", %lld" : "%lld", static_cast<long long>(values[i]));
  }
}

void DumpFloats(const TfLiteTensor& tensor) {
  const float* values = static_cast<const float*>(tensor.data);
  for (size_t i = 0; i < tensor.bytes / sizeof(float); ++i) {
    if (i) fputs(", ", stderr);
    // JSON has no word for NaN or infinity.
    fprintf(stderr, __builtin_isfinite(values[i]) ? "%.9g" : "\"%g\"", values[i]);
  }
}

}  // namespace

Text& Text::Add(const char* format, ...) {
  const size_t used = strlen(text_);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text_ + used, sizeof(text_) - used, format, arguments);
  va_end(arguments);
  return *this;
}

Text& Text::AddShape(Ints shape) {
  for (size_t axis = 0; axis < shape.size; ++axis) Add(axis ? "x%d" : "%d", shape[axis]);
  return shape.size ? *this : Add("scalar");
}

void Log(const UlnaOptions& options, UlnaSeverity severity, const Text& text) {
  ulna_log(&options, severity, text.c_str());
}

TfLiteStatus Fail(TfLiteContext* context, const Text& text) {
  context->ReportError(context, "ulna: %s. ", text.c_str());
  return kTfLiteError;
}

void DumpTensor(int subgraph, int index, const TfLiteTensor& tensor) {
  fprintf(stderr, "{\"subgraph\": %d, \"tensor\": %d, \"shape\": [", subgraph, index);
  const Ints shape = Ints::Of(tensor.dims);
  for (size_t axis = 0; axis < shape.size; ++axis) fprintf(stderr, axis ? ", %d" : "%d", shape[axis]);
  fputs("], \"data\": [", stderr);
  if (tensor.type == kTfLiteFloat32) DumpFloats(tensor);
  if (tensor.type == kTfLiteInt64) DumpIntegers<int64_t>(tensor);
  if (tensor.type == kTfLiteInt32) DumpIntegers<int32_t>(tensor);
  if (tensor.type == kTfLiteInt16) DumpIntegers<int16_t>(tensor);
  if (tensor.type == kTfLiteInt8) DumpIntegers<int8_t>(tensor);
  if (tensor.type == kTfLiteUInt8 || tensor.type == kTfLiteBool) DumpIntegers<uint8_t>(tensor);
  fputs("]}\n", stderr);
}

}  // namespace ulna::delegate
