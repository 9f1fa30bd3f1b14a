// The delegate's state for one interpreter: a plan for all its subgraphs, and the runtime that they share.
#pragma once
#include "delegate/partition.h"

namespace ulna::delegate {

// Every subgraph of an interpreter, open for inspection as long as this lives.
class Subgraphs {
 public:
  explicit Subgraphs(TfLiteContext* context);
  ~Subgraphs();

  // Empty without memory.
  Buffer<TfLiteContext*> contexts;
  // The place of the context that the host passed.
  size_t own = 0;

 private:
  TfLiteContext* context_;
};

class Model {
 public:
  explicit Model(const UlnaOptions& options) : options_(options) {}
  ~Model() { Drop(); }

  // Takes the model's stored plan or asks the compiler for one. Where neither works, says why and claims nothing.
  void FindPlan(const Subgraphs& subgraphs);
  // Replaces the planned nodes of one subgraph.
  TfLiteStatus Claim(TfLiteContext* context, size_t subgraph, const TfLiteRegistration& kernel,
                     TfLiteDelegate* delegate);
  Partition* FindPartition(const TfLiteContext* context, int32_t first_node) const;
  void FollowThreadCount(const TfLiteContext* context) {
    const int wanted = options_.threads ? options_.threads : context->recommended_num_threads;
    const int threads = wanted > 1 ? wanted : 1;
    if (threads != threads_) [[unlikely]]
      ulna_runtime_set_threads(runtime_, threads_ = threads);
  }

 private:
  UlnaPlanStatus Adopt(const char* data, size_t size, const Subgraphs& subgraphs);
  void Drop();
  void AskCompiler(UlnaPlanStatus stored, const Subgraphs& subgraphs);
  void GiveUp(const Text& reason);

  const UlnaOptions& options_;
  // Backs the plan if it came from the compiler. A stored plan stays in the interpreter's metadata.
  Buffer<char> compiled_;
  Plan plan_;
  UlnaRuntime* runtime_ = nullptr;
  Buffer<Partition> partitions_;
  int threads_ = 0;
  Text failure_;
};

}  // namespace ulna::delegate
