// A run of a program whose tensors have not moved. It is inline, since each line of code that the processor fetches
// shows in a small model's time.
#pragma once
#include "native/runtime/float_mode.h"
#include "native/runtime/program.h"

namespace ulna {

// tensor(i) gives the UlnaBytes of each of the program's tensors.
template <class TensorAt>
__attribute__((always_inline)) inline bool is_bound(const UlnaProgram& program, TensorAt&& tensor) {
  if (program.bound_epoch != program.runtime->epoch) return false;
#pragma GCC unroll 1
  for (int64_t i = program.code.header.tensors; i-- > 0;) {
    const UlnaBytes now = tensor(i), &bound = program.bound_tensors[i];
    if (now.data != bound.data || now.size != bound.size) return false;
  }
  return true;
}

__attribute__((always_inline)) inline UlnaStatus run_entries(UlnaProgram& program, int threads) {
  const FloatMode mode(program.computes);
  for (const Entry* entry = program.entries.data(); entry != program.end_of_entries; entry++) {
    const UlnaStatus status =
        __builtin_expect(!entry->stage, true) ? entry->kernel(entry->call) : run_stage(program, *entry->stage, threads);
    if (status) [[unlikely]]
      return status;
  }
  return ULNA_OK;
}

}  // namespace ulna
