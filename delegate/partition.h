// What stands behind one delegate node: a program for each of the shapes seen last.
#pragma once
#include "delegate/log.h"
#include "delegate/plan.h"
#include "native/runtime/run.h"

namespace ulna::delegate {

class Partition {
 public:
  ~Partition();

  // Loads the plan's first program while its nodes can still be left to the host.
  UlnaPlanStatus Open(const PartitionPlan& plan, size_t index, TfLiteContext* context, UlnaRuntime* runtime,
                      const UlnaOptions& options);
  // Selects the program for the inputs' present shapes and sizes the outputs.
  TfLiteStatus Prepare();
  __attribute__((always_inline)) TfLiteStatus Invoke() {
    if (!plain_program_ || !is_bound(*plain_program_, [&](size_t i) { return Operand(i); })) [[unlikely]]
      return InvokeInFull();
    const UlnaStatus status = run_entries(*plain_program_, 1);
    return status == ULNA_OK ? kTfLiteOk : FailWith(status);
  }

  bool StartsAt(const TfLiteContext* context, int32_t node) const {
    return context_ == context && plan_->nodes[0] == node;
  }

 private:
  static constexpr size_t kCachedShapes = 16;

  struct Loaded {
    UlnaProgram* program = nullptr;
    Buffer<int32_t> shapes;
    Ints input_shapes, output_shapes;
    // 0 while the slot is free.
    uint64_t last_use = 0;
  };

  bool CopyNodes();
  bool InputsHave(Ints shapes) const;
  UlnaStatus Load(const Variant& variant);
  TfLiteStatus LoadOrFail(const Variant& variant);
  TfLiteStatus Select();
  TfLiteStatus Compile();
  Text DescribeInputs() const;
  TfLiteStatus ResizeOutputs();
  TfLiteStatus InvokeInFull();
  __attribute__((cold)) TfLiteStatus FailWith(UlnaStatus status) const;

  // Buffers may move between calls.
  UlnaBytes Operand(size_t position) const {
    const TfLiteTensor& tensor = context_->tensors[operand_tensors_[position]];
    return {tensor.data, tensor.bytes};
  }

  const PartitionPlan* plan_ = nullptr;
  size_t index_ = 0;
  TfLiteContext* context_ = nullptr;
  UlnaRuntime* runtime_ = nullptr;
  const UlnaOptions* options_ = nullptr;
  Buffer<UlnaNodeCopy> nodes_;
  Buffer<int32_t> operand_tensors_;
  Buffer<UlnaBytes> operands_;
  // The current one, if there is nothing to do but run it on this thread.
  UlnaProgram* plain_program_ = nullptr;
  Loaded* current_ = nullptr;
  Loaded cache_[kCachedShapes];
  uint64_t uses_ = 0;
  uint64_t timed_runs_ = 0, timed_nanoseconds_ = 0;
};

}  // namespace ulna::delegate
