// The delegate's options. The keys are Arm NN's, so that its users change only the library's path.
#pragma once
#include "delegate/log.h"

namespace ulna::delegate {

// Returns false, with the reason in `error`, if a key or a value is wrong.
bool ParseOptions(const char* const* keys, const char* const* values, size_t count, UlnaOptions& options, Text& error);

}  // namespace ulna::delegate
