// Everything that the delegate prints. It all goes to stderr, and on Android messages go to logcat too.
#pragma once
#include "delegate/common.h"

namespace ulna::delegate {

// A line of text, cut short if it does not fit.
class Text {
 public:
  __attribute__((format(printf, 2, 3))) Text& Add(const char* format, ...);
  Text& AddShape(Ints shape);
  const char* c_str() const { return text_; }
  bool empty() const { return text_[0] == 0; }

 private:
  char text_[768] = {};
};

void Log(const UlnaOptions& options, UlnaSeverity severity, const Text& text);
// Makes the host's current call fail with this message.
TfLiteStatus Fail(TfLiteContext* context, const Text& text);
// Prints a tensor's stored values as a line of JSON.
void DumpTensor(int subgraph, int index, const TfLiteTensor& tensor);

}  // namespace ulna::delegate
