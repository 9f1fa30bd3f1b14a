// Runs a program's load steps, leaving out those whose results another program of the runtime already holds.
#include <string.h>

#include "native/runtime/float_mode.h"
#include "native/runtime/program.h"

namespace ulna {
namespace {

constexpr int64_t kMostWorkspace = PTRDIFF_MAX / 2;

struct Constant {
  uint64_t recipe;   // A hash of the steps that make it and of what they read.
  int64_t last_use;  // Counted from 1, among the load steps that must run.
  bool needed;
  // A passing buffer's part of the workspace, and the buffer that it lies on.
  int64_t place, end;
  const Constant* below;
};

uint64_t mix(uint64_t seed, const auto& value) { return ulna_hash(&value, sizeof value, seed); }

void hash_recipes(const UlnaProgram& program, Constant* constants) {
  const Code& code = program.code;
  for (int64_t i = 0; i < code.header.buffers; i++) {
    const UlnaBuffer& buffer = code.buffers[i];
    uint64_t& recipe = constants[i].recipe = mix(code.header.tier, buffer.size);
    if (buffer.kind == ULNA_BUFFER_MODEL) recipe = mix(recipe, program.addresses[i]);
    if (buffer.kind == ULNA_BUFFER_EMBEDDED) recipe = ulna_hash(program.addresses[i], buffer.size, recipe);
  }
  for (int64_t i = 0; i < code.header.load_stages; i++) {
    const Step& step = code.steps[i];
    uint64_t recipe = mix(mix(0, *code.stages[i].stage), *step.step);
    recipe = ulna_hash(step.parameters, step.step->parameters * sizeof(int64_t), recipe);
    for (int64_t j = 0; j < step.step->operands; j++) {
      UlnaOperand operand = step.operands[j];
      operand.buffer = static_cast<int64_t>(constants[operand.buffer].recipe);
      recipe = mix(recipe, operand);
    }
    constants[step.operands[0].buffer].recipe = recipe;
  }
}

bool adopt(UlnaProgram& program, int64_t buffer, uint64_t recipe) {
  for (PackedBlock* block = program.runtime->blocks; block; block = block->next) {
    for (size_t i = 0; i < block->count; i++) {
      if (block->entries[i].recipe != recipe || block->entries[i].size != program.code.buffers[buffer].size) continue;
      program.addresses[buffer] = block->entries[i].data;
      program.blocks[buffer] = block;
      block->users++;
      return true;
    }
  }
  return false;
}

bool is_passing(const Code& code, int64_t buffer) { return code.buffers[buffer].kind == ULNA_BUFFER_PASSING; }

void find_last_uses(const Code& code, Constant* constants) {
  for (int64_t i = code.header.load_stages; i-- > 0;) {
    const Step& step = code.steps[i];
    for (int64_t j = 0; j < step.step->operands && constants[step.operands[0].buffer].needed; j++) {
      Constant& constant = constants[step.operands[j].buffer];
      if (is_passing(code, step.operands[j].buffer) && !constant.needed) {
        constant.needed = true, constant.last_use = i + 1;
      }
    }
  }
}

bool must_run(const Code& code, const Constant* constants, int64_t step) {
  const int64_t result = code.steps[step].operands[0].buffer;
  return constants[result].needed && (!is_passing(code, result) || constants[result].last_use > step);
}

// Stacks the passing buffers, so that one layer after another uses the same warm pages. Returns the bytes needed.
int64_t place_passing_buffers(const Code& code, Constant* constants) {
  const Constant* top = nullptr;
  int64_t peak = 0;
  for (int64_t i = 0; i < code.header.load_stages && peak < kMostWorkspace; i++) {
    while (top && top->last_use <= i) top = top->below;
    for (int64_t j = 0; j < code.steps[i].step->operands && must_run(code, constants, i); j++) {
      const int64_t buffer = code.steps[i].operands[j].buffer;
      Constant& constant = constants[buffer];
      if (!is_passing(code, buffer) || constant.end) continue;
      constant.place = top ? top->end : 0;
      constant.end = constant.place + (code.buffers[buffer].size / ULNA_ALIGNMENT + 1) * ULNA_ALIGNMENT;
      constant.below = top, top = &constant;
      if (constant.end > peak) peak = constant.end;
    }
  }
  return peak;
}

UlnaStatus run_load_steps(UlnaProgram& program, Constant* constants) {
  const Code& code = program.code;
  find_last_uses(code, constants);
  const int64_t size = place_passing_buffers(code, constants);
  // The arena holds nothing between runs.
  Pages own;
  Pages& workspace = size <= code.header.arena_bytes ? program.runtime->arena : own;
  if (size >= kMostWorkspace || !workspace.reserve(size)) return ULNA_OUT_OF_MEMORY;
  for (int64_t i = 0; i < code.header.load_stages; i++) {
    if (!must_run(code, constants, i)) continue;
    for (int64_t j = 0; j < code.steps[i].step->operands; j++) {
      const int64_t buffer = code.steps[i].operands[j].buffer;
      if (!is_passing(code, buffer) || program.addresses[buffer]) continue;
      // Packed weights must not depend on what ran before.
      program.addresses[buffer] = workspace.data() + constants[buffer].place;
      memset(program.addresses[buffer], 0, code.buffers[buffer].size);
    }
    if (const UlnaStatus status = run_stage(program, code.stages[i], 1)) return status;
  }
  return ULNA_OK;
}

}  // namespace

UlnaStatus make_constants(UlnaProgram& program) {
  const Code& code = program.code;
  Array<Constant> constants;
  if (!constants.allocate(code.header.buffers)) return ULNA_OUT_OF_MEMORY;
  hash_recipes(program, constants.data());
  size_t count = 0, size = 0;
  for (int64_t i = 0; i < code.header.buffers; i++) {
    if (code.buffers[i].kind != ULNA_BUFFER_PACKED || adopt(program, i, constants[i].recipe)) continue;
    constants[i].needed = true, count++;
    if (__builtin_add_overflow(size, round_up(code.buffers[i].size, ULNA_ALIGNMENT), &size)) return ULNA_OUT_OF_MEMORY;
  }
  if (count == 0) return ULNA_OK;

  PackedBlock* const block = create<PackedBlock>();
  if (!block || !block->entries.allocate(count) || !block->pages.reserve(size))
    return destroy(block), ULNA_OUT_OF_MEMORY;
  block->next = program.runtime->blocks, program.runtime->blocks = block;
  char* next = block->pages.data();
  for (int64_t i = 0; i < code.header.buffers; i++) {
    if (!constants[i].needed) continue;
    block->entries[block->count++] = {constants[i].recipe, code.buffers[i].size, next};
    program.addresses[i] = next, program.blocks[i] = block, block->users++;
    next += round_up(code.buffers[i].size, ULNA_ALIGNMENT);
  }
  const FloatMode mode;
  return run_load_steps(program, constants.data());
}

void release_constants(UlnaProgram& program) {
  for (int64_t i = 0; program.blocks.data() && i < program.code.header.buffers; i++) {
    PackedBlock* const block = program.blocks[i];
    if (!block || --block->users) continue;
    PackedBlock** link = &program.runtime->blocks;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    destroy(block);
  }
}

}  // namespace ulna
