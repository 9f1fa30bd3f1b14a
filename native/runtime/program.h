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
  const void* chain;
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
  Array<char> embedded_memory, chains;
  char* embedded;  // Aligned.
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

// One of the things that a run does: a call with its operands in place, or else a stage that is divided as it runs.
struct Entry {
  const Stage* stage;
  Kernel* kernel;
  Call call;
};

UlnaStatus make_constants(UlnaProgram& program);
void release_constants(UlnaProgram& program);
UlnaStatus run_stage(UlnaProgram& program, const Stage& stage, int threads);
// Makes room for the program's entries. `bind_entries` writes them, for the addresses that the program has then.
bool allocate_entries(UlnaProgram& program);
void bind_entries(UlnaProgram& program);

}  // namespace ulna

struct UlnaRuntime {
  int threads;
  cpu_set_t cores;  // For the workers. Empty if any will do.
  // Programs run one at a time, so they share the arena and each thread's scratch memory.
  ulna::Pages arena, scratch;
  size_t scratch_per_thread;
  uint64_t epoch;  // Rises whenever they may have moved.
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
  // The entries hold as long as the tensors, the arena and the scratch memory stay where they were.
  ulna::Array<ulna::Entry> entries;
  ulna::Array<ulna::Operand> operands;
  ulna::Array<UlnaBytes> bound_tensors;
  const ulna::Entry* end_of_entries;
  uint64_t bound_epoch;
  bool uses_threads, computes;
  uint64_t* profile;
};
