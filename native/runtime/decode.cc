// Turns a program's bytes into tables, and checks their structure.
#include <string.h>

#include "native/runtime/bounds.h"
#include "native/runtime/tiers.h"

namespace ulna {
namespace {

constexpr int64_t kMaxBytes = sizeof(size_t) == 8 ? int64_t{1} << 40 : INT32_MAX, kMaxTensors = 1 << 24;

template <class T>
constexpr int64_t kWords = sizeof(T) / sizeof(int64_t);

bool within(int64_t value, int64_t least, int64_t most) { return value >= least && value <= most; }

bool read_words(const uint8_t*& at, const uint8_t* end, int64_t* words, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint64_t zigzag = 0;
    for (int shift = 0;; shift += 7) {
      if (at == end || shift > 63) return false;
      zigzag |= uint64_t{*at & 0x7fu} << shift;
      if (*at++ < 0x80) break;
    }
    words[i] = static_cast<int64_t>(zigzag >> 1 ^ (0 - (zigzag & 1)));
  }
  return true;
}

bool is_sound(const UlnaBuffer& buffer, const UlnaHeader& header) {
  if (!within(buffer.size, 0, kMaxBytes)) return false;
  switch (buffer.kind) {
    case ULNA_BUFFER_INPUT:
    case ULNA_BUFFER_OUTPUT:
      return within(buffer.place, 0, header.tensors - 1);
    case ULNA_BUFFER_MODEL:
      return within(buffer.place, 0, INT32_MAX) && within(buffer.part, 0, INT32_MAX);
    case ULNA_BUFFER_EMBEDDED:
      return within(buffer.place, 0, header.embedded_bytes - buffer.size);
    case ULNA_BUFFER_ARENA:
      return within(buffer.place, 0, header.arena_bytes - buffer.size);
    case ULNA_BUFFER_WINDOW:
      return within(buffer.place, 0, header.scratch_bytes - buffer.size) && within(buffer.keep, 0, buffer.size) &&
             within(buffer.advance, 0, buffer.size) && within(buffer.origin, -kMaxBytes, kMaxBytes);
    default:
      return within(buffer.kind, 0, ULNA_BUFFER_KIND_COUNT - 1);
  }
}

// The number of outer indices, or zero if the stage is not sound.
int64_t count_items(const UlnaStage& stage) {
  if (!within(stage.steps, 1, ULNA_MAX_STAGE_STEPS) || !within(stage.axis, 0, ULNA_BANDS_OF_CHANNELS) ||
      !within(stage.bands, 1, INT32_MAX) || !within(stage.merge, 1, stage.bands) ||
      !within(stage.grain, 0, stage.merge)) {
    return 0;
  }
  int64_t items = 1;
  for (const int64_t extent : stage.outer) {
    if (!within(extent, 1, INT32_MAX / (items * stage.bands))) return 0;
    items *= extent;
  }
  return items;
}

bool link_steps(Code& code) {
  const UlnaHeader& header = code.header;
  code.buffers = reinterpret_cast<const UlnaBuffer*>(code.words.data());
  const auto* const stages = reinterpret_cast<const UlnaStage*>(code.buffers + header.buffers);
  const auto* const steps = reinterpret_cast<const UlnaStep*>(stages + header.stages);
  const auto* const operands = reinterpret_cast<const UlnaOperand*>(steps + header.steps);
  const auto* const parameters = reinterpret_cast<const int64_t*>(operands + header.operands);
  for (int64_t i = 0; i < header.buffers; i++) {
    if (!is_sound(code.buffers[i], header)) return false;
  }
  int64_t next = 0, next_operand = 0, next_parameter = 0;
  for (int64_t i = 0; i < header.stages; i++) {
    const bool at_load = i < header.load_stages;
    code.stages[i] = {&stages[i], &code.steps[next], count_items(stages[i])};
    if (!code.stages[i].items || stages[i].steps > (at_load ? 1 : ULNA_MAX_STAGE_STEPS)) return false;
    if (stages[i].steps > header.steps - next) return false;
    for (const int64_t end = next + stages[i].steps; next < end; next++) {
      const UlnaStep& step = steps[next];
      if (!within(step.operands, 1, ULNA_MAX_OPERANDS) || step.operands > header.operands - next_operand ||
          !within(step.parameters, 0, header.parameters - next_parameter)) {
        return false;
      }
      code.steps[next] = {&step, operands + next_operand, parameters + next_parameter};
      next_operand += step.operands, next_parameter += step.parameters;
      if (!stays_in_bounds(code, stages[i], code.steps[next], at_load)) return false;
    }
  }
  return next == header.steps;
}

UlnaStatus link_chains(Code& code) {
  size_t size = 0;
  for (int64_t i = 0; i < code.header.steps; i++) size += chain_bytes(*code.steps[i].step);
  if (!code.chains.allocate(size)) return ULNA_OUT_OF_MEMORY;
  char* next = code.chains.data();
  for (Step* step = code.steps.data(); step != &code.steps[code.header.steps]; step++) {
    const size_t own = chain_bytes(*step->step);
    if (own && !code.tier->link_chain(*step->step, step->operands, step->parameters, next)) return ULNA_BAD_PROGRAM;
    step->chain = next, next += own;
  }
  return ULNA_OK;
}

}  // namespace

UlnaStatus decode(const void* bytes, size_t size, Code* code) {
  const uint8_t* at = static_cast<const uint8_t*>(bytes);
  const uint8_t* const end = at + size;
  UlnaHeader& header = code->header;
  int64_t* const fields = reinterpret_cast<int64_t*>(&header);
  if (size > INT32_MAX || !read_words(at, end, fields, 1)) return ULNA_BAD_PROGRAM;
  if (header.version != ULNA_FORMAT_VERSION) return ULNA_OTHER_VERSION;
  if (!read_words(at, end, fields + 1, kWords<UlnaHeader> - 1)) return ULNA_BAD_PROGRAM;
  for (int64_t i = 1; i < kWords<UlnaHeader>; i++) {
    if (!within(fields[i], 0, kMaxBytes)) return ULNA_BAD_PROGRAM;
  }
  code->tier = find_tier(header.tier);
  if (!code->tier) return ULNA_TIER_UNAVAILABLE;

  const int64_t words = header.buffers * kWords<UlnaBuffer> + header.stages * kWords<UlnaStage> +
                        header.steps * kWords<UlnaStep> + header.operands * kWords<UlnaOperand> + header.parameters;
  if (words + header.embedded_bytes > end - at || header.load_stages > header.stages || header.tensors > kMaxTensors) {
    return ULNA_BAD_PROGRAM;
  }
  if (!code->words.allocate(words) || !code->stages.allocate(header.stages) || !code->steps.allocate(header.steps) ||
      !code->embedded_memory.allocate(header.embedded_bytes + ULNA_ALIGNMENT)) {
    return ULNA_OUT_OF_MEMORY;
  }
  if (!read_words(at, end, code->words.data(), words) || end - at != header.embedded_bytes) return ULNA_BAD_PROGRAM;
  code->embedded = code->embedded_memory.data();
  code->embedded += -reinterpret_cast<uintptr_t>(code->embedded) % ULNA_ALIGNMENT;
  memcpy(code->embedded, at, header.embedded_bytes);
  return link_steps(*code) ? link_chains(*code) : ULNA_BAD_PROGRAM;
}

}  // namespace ulna
