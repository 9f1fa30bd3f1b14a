// Loads any bytes as a program and, if they are accepted, runs it on buffers of exactly the sizes that it declares.
#include <string.h>

#include <map>
#include <utility>
#include <vector>

#include "native/runtime/program.h"

namespace {

constexpr int64_t kMostBytes = 1 << 20, kMostTensors = 64;
constexpr double kMostElements = 1 << 18;

using Arrays = std::map<std::pair<int32_t, int32_t>, std::vector<char>>;
constexpr int32_t kRunTime = -1;

// A program may be valid and still take hours, as a model may.
bool IsQuick(const ulna::Code& code) {
  double elements = 0;
  for (int64_t i = 0; i < code.header.stages; i++) {
    const ulna::Stage& stage = code.stages[i];
    for (int64_t j = 0; j < stage.stage->steps; j++) {
      const UlnaStep& step = *stage.steps[j].step;
      elements +=
          1.0 * stage.items * (stage.stage->bands + (step.rows + 1.0) * (step.columns + 1) * (step.channels + 1));
    }
  }
  return elements < kMostElements && code.header.tensors <= kMostTensors && code.header.arena_bytes < kMostBytes &&
         code.header.scratch_bytes < kMostBytes;
}

// Small integers, which pass for indices, or else any bits at all.
void Fill(std::vector<char>& array, uint64_t seed) {
  const bool small = seed & 1;
  for (size_t i = 0; i < array.size(); i++) {
    seed = seed * 6364136223846793005u + 1;
    array[i] = static_cast<char>(!small ? seed >> 56 : i % 8 ? 0 : seed >> 62);
  }
}

UlnaBytes Find(void* arrays, int32_t tensor, int32_t part) {
  std::vector<char>& array = (*static_cast<Arrays*>(arrays))[{tensor, part}];
  return {array.data(), array.size()};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ulna::Code code{};
  if (ulna::decode(data, size, &code) != ULNA_OK || !IsQuick(code)) return 0;
  const uint64_t seed = ulna_hash(data, size, 0);
  Arrays arrays;
  for (int64_t i = 0; i < code.header.buffers; i++) {
    const UlnaBuffer& buffer = code.buffers[i];
    if (buffer.size > kMostBytes) return 0;
    const bool run_time = buffer.kind == ULNA_BUFFER_INPUT || buffer.kind == ULNA_BUFFER_OUTPUT;
    if (!run_time && buffer.kind != ULNA_BUFFER_MODEL) continue;
    std::vector<char>& array = arrays[{buffer.place, run_time ? kRunTime : buffer.part}];
    if (array.size() < static_cast<size_t>(buffer.size)) array = std::vector<char>(buffer.size);
    Fill(array, seed + 2 * i);
  }

  UlnaRuntime* runtime = ulna_runtime_create();
  ulna_runtime_set_threads(runtime, seed >> 8 & 7 ? 1 : 2);
  UlnaProgram* program;
  if (ulna_program_load(runtime, data, size, Find, &arrays, &program) == ULNA_OK) {
    std::vector<UlnaBytes> tensors;
    for (int32_t i = 0; i < code.header.tensors; i++) tensors.push_back(Find(&arrays, i, kRunTime));
    ulna_program_run(program, tensors.data(), tensors.size());
    ulna_program_destroy(program);
  }
  ulna_runtime_destroy(runtime);
  return 0;
}
