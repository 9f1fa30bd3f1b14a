// Reaches the compiler in the host's own Python, if the process has one. The library never links to Python.
#pragma once
#include "delegate/common.h"

namespace ulna::delegate {

enum class CompilerResult { kAnswered, kFailed, kInterrupted, kUnavailable };

// Calls `function` in ulna.delegate.entry. On kAnswered `answer` holds a plan; on kFailed the request has the reason.
CompilerResult CallCompiler(const char* function, UlnaRequest& request, Buffer<char>& answer);

}  // namespace ulna::delegate
