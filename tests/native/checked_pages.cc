// Takes the place of the runtime's mapped pages, whose ends the sanitizers would not see.
#include <string.h>

#include "native/runtime/memory.h"

extern "C" const char* __asan_default_options() { return "handle_sigill=1"; }

namespace ulna {

// Refusing more than this also exercises the paths for failed allocations.
constexpr size_t kLargest = size_t{256} << 20;

Pages::~Pages() { free(data_); }

bool Pages::reserve(size_t size) {
  if (size <= size_) return true;
  void* fresh;
  if (size > kLargest || posix_memalign(&fresh, 4096, size) != 0) return false;
  free(data_);
  data_ = static_cast<char*>(memset(fresh, 0, size)), size_ = size;
  return true;
}

}  // namespace ulna
