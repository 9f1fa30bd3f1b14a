// Loads any bytes as a program and, if they are accepted, runs it on buffers of exactly the sizes that it declares.
// Buffers with room to spare would hide a kernel that reaches further than its check says. So one step also runs
// alone, with each operand cut down to what the check allows it.
#include <string.h>

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "native/runtime/bounds.h"
#include "tests/native/timed_kernels.h"

namespace {

using namespace ulna;

constexpr int64_t kMostBytes = 1 << 20, kMostBands = 1 << 12, kMostTensors = 64;

struct Bytes {
  // Small integers, which pass for indices, or else any bits at all.
  __attribute__((no_sanitize("address", "undefined", "coverage"))) void Fill(size_t wanted, uint64_t seed) {
    data.reset(new char[size = wanted]);
    const uint64_t mask = seed & 1 ? 3 : ~uint64_t{0};
    char* const bytes = data.get();
    for (size_t i = 0; i < size; i += 8) {
      seed = seed * 6364136223846793005u + 1;
      const uint64_t word = (seed ^ seed >> 32) & mask;
      for (size_t j = 0; j < 8 && i + j < size; j++) bytes[i + j] = static_cast<char>(word >> 8 * j);
    }
  }

  std::unique_ptr<char[]> data;
  size_t size = 0;
};

using Arrays = std::map<std::pair<int32_t, int32_t>, Bytes>;
constexpr int32_t kRunTime = -1;

UlnaBytes Find(void* arrays, int32_t tensor, int32_t part) {
  Bytes& array = (*static_cast<Arrays*>(arrays))[{tensor, part}];
  return {array.data.get(), array.size};
}

bool HasFewBands(const Stage& stage) { return stage.items * stage.stage->bands <= kMostBands; }

void RunWhole(const Code& code, const uint8_t* data, size_t size, uint64_t seed) {
  const UlnaHeader& header = code.header;
  if (header.tensors > kMostTensors || header.arena_bytes > kMostBytes || header.scratch_bytes > kMostBytes) return;
  for (int64_t i = 0; i < header.stages; i++) {
    if (!HasFewBands(code.stages[i])) return;
  }
  Arrays arrays;
  for (int64_t i = 0; i < header.buffers; i++) {
    const UlnaBuffer& buffer = code.buffers[i];
    if (buffer.size > kMostBytes) return;
    const bool run_time = buffer.kind == ULNA_BUFFER_INPUT || buffer.kind == ULNA_BUFFER_OUTPUT;
    if (!run_time && buffer.kind != ULNA_BUFFER_MODEL) continue;
    Bytes& array = arrays[{buffer.place, run_time ? kRunTime : buffer.part}];
    if (array.size < static_cast<size_t>(buffer.size)) array.Fill(buffer.size, seed + 2 * i);
  }

  UlnaRuntime* runtime = ulna_runtime_create();
  UlnaProgram* program;
  if (ulna_program_load(runtime, data, size, Find, &arrays, &program) == ULNA_OK) {
    std::vector<UlnaBytes> tensors;
    for (int32_t i = 0; i < header.tensors; i++) tensors.push_back(Find(&arrays, i, kRunTime));
    if (ulna_program_run(program, tensors.data(), tensors.size()) == ULNA_OK) {
      // With no workers to turn up, this thread takes over their bands, out of order.
      for (int64_t i = header.load_stages; i < header.stages; i++) {
        if (code.stages[i].stage->grain) run_stage(*program, program->code.stages[i], 3);
      }
    }
    ulna_program_destroy(program);
  }
  ulna_runtime_destroy(runtime);
}

void RunAlone(const Code& code, const Stage& stage, const Step& step, uint64_t seed) {
  const int64_t count = step.step->operands;
  UlnaBuffer buffers[ULNA_MAX_OPERANDS];
  UlnaOperand operands[ULNA_MAX_OPERANDS];
  for (int64_t i = 0; i < count; i++) {
    operands[i] = step.operands[i];
    const uint64_t own = operands[i].buffer;
    const bool absent = own >= uint64_t(code.header.buffers) || code.buffers[own].kind == ULNA_BUFFER_NONE;
    buffers[i] = {.kind = absent ? ULNA_BUFFER_NONE : ULNA_BUFFER_OUTPUT, .size = 2 * kMostBytes};
    operands[i].buffer = i, operands[i].offset = kMostBytes;
  }
  static UlnaRuntime* const runtime = ulna_runtime_create();
  UlnaProgram program = {.runtime = runtime, .code = {{.buffers = count}, code.tier, buffers}};
  UlnaStage bands = *stage.stage;
  bands.steps = 1;
  Step alone = {step.step, operands, step.parameters};
  Reach reaches[ULNA_MAX_OPERANDS];
  if (!HasFewBands(stage) || !stays_in_bounds(program.code, bands, alone, false, reaches)) return;
  std::vector<char> chain(chain_bytes(*step.step));
  if (chain.size() && !code.tier->link_chain(*step.step, operands, step.parameters, chain.data())) return;
  alone.chain = chain.data();

  Bytes arrays[ULNA_MAX_OPERANDS];
  program.addresses.allocate(count);
  for (int64_t i = 0; i < count; i++) {
    arrays[i].Fill(reaches[i].high - reaches[i].low, seed + 2 * i);
    program.addresses[i] = arrays[i].data.get(), operands[i].offset = -reaches[i].low;
  }
  run_stage(program, {&bands, &alone, stage.items}, 1);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Code code{};
  const bool accepted = decode(data, size, &code) == ULNA_OK;
  const uint64_t seed = ulna_hash(data, size, 0);
  // The step that was refused is the last that was linked.
  int64_t linked = 0;
  while (code.steps.data() && linked < code.header.steps && code.steps[linked].step) linked++;
  StartKernelClock();
  if (linked) {
    const Step& step = code.steps[accepted ? (seed >> 8) % linked : linked - 1];
    const Stage* stage = code.stages.data();
    while (&step >= stage->steps + stage->stage->steps) stage++;
    RunAlone(code, *stage, step, seed);
  }
  if (accepted) RunWhole(code, data, size, seed);
  return 0;
}
