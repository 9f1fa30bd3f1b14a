#include "native/runtime/memory.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ulna {
namespace {
constexpr size_t kHugePage = size_t{2} << 20;
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which old headers lack and old kernels ignore.
}  // namespace

Pages::~Pages() {
  if (data_) munmap(data_, size_);
}

bool Pages::reserve(size_t size) {
  if (size <= size_) return true;
  if (size > SIZE_MAX / 2) return false;
  // A huge page is ready in a fraction of the time that its small pages take, which is worth a little waste.
  const bool nearly_whole = round_up(size, kHugePage) - size <= size / 8;
  size = round_up(size, nearly_whole ? kHugePage : sysconf(_SC_PAGESIZE));
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* const mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return false;
  char* start = static_cast<char*>(mapped);
  if (slack) {
    const size_t before = -reinterpret_cast<uintptr_t>(start) % kHugePage;
    if (before) munmap(start, before);
    start += before;
    munmap(start + size, slack - before);
    madvise(start, size, MADV_HUGEPAGE);
  }
  madvise(start, size, kPopulateWrite);
  if (data_) munmap(data_, size_);
  data_ = start, size_ = size;
  return true;
}

}  // namespace ulna
