// A loaded program and the runtime that it belongs to.
#pragma once
#include "native/kernels/call.h"
#include "native/runtime/memory.h"
#include "native/runtime/workers.h"

namespace ulna {

struct Step {
  const UlnaStep* step;
  const UlnaOperand* operands;
  const int64_t* parameters;
};

struct Stage {
  const UlnaStage* stage;
  const Step* steps;
  int64_t items;  // Indices of the outer axes.
};

// A program's tables, decoded.
struct Code {
  UlnaHeader header;
  const Tier* tier;
  const UlnaBuffer* buffers;
  Array<Stage> stages;
  Array<Step> steps;
  Array<int64_t> words;
  Array<char> embedded;
};

// Afterwards, no step can touch memory outside the buffers as the program declares them.
UlnaStatus decode(const void* bytes, size_t size, Code* code);

// Weights that one load packed, which later programs may use too.
struct PackedBlock {
  struct Entry {
    uint64_t recipe;
    int64_t size;
    char* data;
  };
  PackedBlock* next;
  size_t users, count;
  Array<Entry> entries;
  Pages pages;
};

struct Variable {
  Variable* next;
  int64_t name, size;
  Array<char> bytes;
};

UlnaStatus make_constants(UlnaProgram& program);
void release_constants(UlnaProgram& program);
UlnaStatus run_stage(UlnaProgram& program, const Stage& stage, int threads);

// Sets the floating-point mode that makes all threads agree, and puts the host's back.
class FloatMode {
 public:
  FloatMode();
  ~FloatMode();

 private:
  uint64_t saved_;
};

}  // namespace ulna

struct UlnaRuntime {
  int threads;
  cpu_set_t cores;  // For the workers. Empty if any will do.
  // Programs run one at a time, so they share the arena and each thread's scratch memory.
  ulna::Pages arena, scratch;
  size_t scratch_per_thread;
  ulna::PackedBlock* blocks;
  ulna::Variable* variables;
  ulna::Workers workers;
  ulna::Tasks tasks;
};

struct UlnaProgram {
  UlnaRuntime* runtime;
  ulna::Code code;
  // For each buffer.
  ulna::Array<char*> addresses;
  ulna::Array<ulna::PackedBlock*> blocks;
  bool uses_threads;
  uint64_t* profile;
};
