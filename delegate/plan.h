// Reads a plan, whose layout schemas/delegate.h describes. Views point into the plan's bytes.
#pragma once
#include "delegate/common.h"

namespace ulna::delegate {

// Past its end a reader gives zeros and empty lists, and stays failed.
class WordReader {
 public:
  explicit WordReader(Ints words) : rest_(words) {}
  bool failed() const { return failed_; }
  Ints rest() const { return rest_; }
  Ints Take(size_t count);
  uint32_t Word();
  uint64_t Wide();
  Ints List() { return Take(Word()); }

 private:
  Ints rest_;
  bool failed_ = false;
};

inline bool Serves(uint32_t targets, int32_t target) { return targets >> target & 1; }

struct Variant {
  uint32_t targets = 0;
  Ints input_shapes, output_shapes;
  // Empty for a partition that holds only constants and handles.
  const char* code = nullptr;
  size_t code_size = 0;
};

struct SubgraphGuards {
  uint64_t fingerprint = 0;
  Ints constants;
};

struct PartitionPlan {
  size_t subgraph = 0;
  Ints nodes, borrowed, host_outputs, inputs, outputs;
  Buffer<Variant> variants;
};

struct Plan {
  Ints option_masks;
  Buffer<SubgraphGuards> subgraphs;
  Buffer<PartitionPlan> partitions;

  UlnaPlanStatus Read(const char* data, size_t size);
};

}  // namespace ulna::delegate
