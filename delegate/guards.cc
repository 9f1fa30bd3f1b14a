#include "delegate/guards.h"

#include <malloc.h>

namespace ulna::delegate {
namespace {

// The one operator whose options are pointers, which no mask can describe.
constexpr int32_t kVarHandle = 142;

class Fingerprint {
 public:
  Fingerprint(TfLiteContext* context, Ints masks) : context_(context), masks_(masks) {}

  // Nodes left to the host count too: a new reader of a folded constant or of a variable makes a plan wrong.
  uint64_t OfSubgraph() {
    TfLiteIntArray* nodes;
    if (context_->GetExecutionPlan(context_, &nodes) != kTfLiteOk) return 0;
    for (int32_t index : Ints::Of(nodes)) {
      TfLiteNode* node;
      TfLiteRegistration* registration;
      if (context_->GetNodeAndRegistration(context_, index, &node, &registration) != kTfLiteOk) return 0;
      Add(index);
      AddNode(*node, *registration);
    }
    // A delegate can learn the subgraph's outputs only as those of a partition that holds every node.
    TfLiteDelegateParams* partitions;
    int count;
    if (context_->PreviewDelegatePartitioning(context_, nodes, &partitions, &count) != kTfLiteOk) return 0;
    for (int i = 0; i < count; ++i) Add(Ints::Of(partitions[i].output_tensors));
    return hash_;
  }

 private:
  void AddBytes(const void* data, size_t size) { hash_ = ulna_hash(size ? data : "", size, hash_ + size); }
  void Add(int64_t value) { AddBytes(&value, sizeof(value)); }
  void Add(Ints values) { AddBytes(values.data, values.size * sizeof(int32_t)); }
  void AddText(const char* text) { AddBytes(text, text ? strlen(text) : 0); }

  void AddNode(const TfLiteNode& node, const TfLiteRegistration& registration) {
    Add(registration.builtin_code);
    if (registration.builtin_code == kTfLiteBuiltinCustom) {
      AddText(registration.custom_name);
      AddBytes(node.custom_initial_data, node.custom_initial_data ? node.custom_initial_data_size : 0);
    } else if (node.builtin_data) {
      AddOptions(registration.builtin_code, node.builtin_data);
    }
    AddOperands(Ints::Of(node.inputs));
    AddOperands(Ints::Of(node.outputs));
    AddOperands(Ints::Of(node.intermediates));
  }

  void AddOperands(Ints operands) {
    Add(operands);
    for (int32_t index : operands) AddTensor(index);
  }

  void AddOptions(int32_t code, void* options) {
    if (code == kVarHandle) {
      AddText(static_cast<const TfLiteVarHandleParams*>(options)->container);
      AddText(static_cast<const TfLiteVarHandleParams*>(options)->shared_name);
      return;
    }
    for (WordReader reader(masks_); reader.rest().size;) {
      const bool matches = static_cast<int32_t>(reader.Word()) == code;
      const uint64_t mask = reader.Wide();
      if (!matches) continue;
      // The mask may come from a file, and the host takes the struct from malloc.
      const size_t size = malloc_usable_size(options);
      char bytes[64] = {};
      for (size_t i = 0; i < sizeof(bytes) && i < size; ++i) {
        if (mask >> i & 1) bytes[i] = static_cast<const char*>(options)[i];
      }
      AddBytes(bytes, sizeof(bytes));
    }
  }

  // Shapes of run-time tensors are left out: they key the variants.
  void AddTensor(int32_t index) {
    const TfLiteTensor* tensor = FindTensor(context_, index);
    if (!tensor) return;
    Add(tensor->type * 4 + tensor->is_variable * 2 + IsConstant(*tensor));
    if (IsConstant(*tensor)) Add(Ints::Of(tensor->dims));
    Add(tensor->quantization.type);
    if (const TfLiteAffineQuantization* affine = AffineQuantization(*tensor)) AddAffine(*affine);
    if (tensor->quantization.type == kTfLiteBlockwiseQuantization && tensor->quantization.params) {
      const auto& blocks = *static_cast<const TfLiteBlockwiseQuantization*>(tensor->quantization.params);
      AddBytes(&blocks, sizeof(blocks));
      if (const TfLiteTensor* scales = FindTensor(context_, blocks.scale)) {
        Add(scales->type);
        Add(Ints::Of(scales->dims));
      }
    }
    if (tensor->sparsity) AddSparsity(*tensor->sparsity);
  }

  void AddAffine(const TfLiteAffineQuantization& affine) {
    if (affine.scale) AddBytes(affine.scale->data, affine.scale->size * sizeof(float));
    Add(affine.quantized_dimension);
    // Some hosts keep one zero point where all are equal.
    Ints zero_points = Ints::Of(affine.zero_point);
    while (zero_points.size > 1 && zero_points[zero_points.size - 1] == zero_points[zero_points.size - 2]) {
      --zero_points.size;
    }
    Add(zero_points);
  }

  void AddSparsity(const TfLiteSparsity& sparsity) {
    Add(Ints::Of(sparsity.traversal_order));
    Add(Ints::Of(sparsity.block_map));
    for (int i = 0; i < sparsity.dim_metadata_size; ++i) {
      const TfLiteDimensionMetadata& level = sparsity.dim_metadata[i];
      Add(level.format);
      if (level.format == kTfLiteDimDense) {
        Add(level.dense_size);
      } else {
        Add(Ints::Of(level.array_segments));
        Add(Ints::Of(level.array_indices));
      }
    }
  }

  TfLiteContext* context_;
  Ints masks_;
  uint64_t hash_ = 0;
};

bool ConstantsMatch(Ints guards, int32_t target, const TfLiteContext* context) {
  for (WordReader reader(guards); reader.rest().size;) {
    const TfLiteTensor* tensor = FindTensor(context, reader.Word());
    const bool matters = Serves(reader.Word(), target);
    const uint64_t hash = reader.Wide();
    if (!tensor || !IsConstant(*tensor) || (matters && hash != ulna_hash(tensor->data, tensor->bytes, 0))) return false;
  }
  return true;
}

// The second half keeps a forged plan from handing a program tensors that its node does not own.
bool Matches(const PartitionPlan& planned, const TfLiteDelegateParams& host, const TfLiteContext* context) {
  if (planned.nodes != Ints::Of(host.nodes_to_replace)) return false;
  if (planned.host_outputs != Ints::Of(host.output_tensors)) return false;
  const auto are_among = [&](Ints indices, Ints owned) {
    for (int32_t index : indices) {
      const TfLiteTensor* tensor = FindTensor(context, index);
      if (!tensor || IsConstant(*tensor) || !owned.Contains(index)) return false;
    }
    return true;
  };
  return are_among(planned.inputs, Ints::Of(host.input_tensors)) && are_among(planned.outputs, planned.host_outputs);
}

bool PartitionsMatch(const Plan& plan, size_t subgraph, TfLiteContext* context, const TfLiteIntArray* claimed) {
  TfLiteIntArray* nodes;
  if (context->GetExecutionPlan(context, &nodes) != kTfLiteOk) return false;
  // Old hosts index with the claims unchecked.
  int32_t last_node = -1;
  for (int32_t index : Ints::Of(nodes)) last_node = index > last_node ? index : last_node;
  for (int32_t index : Ints::Of(claimed)) {
    if (index < 0 || index > last_node) return false;
  }
  TfLiteDelegateParams* host;
  int count, matched = 0;
  if (context->PreviewDelegatePartitioning(context, claimed, &host, &count) != kTfLiteOk) return false;
  for (const PartitionPlan& planned : plan.partitions) {
    if (planned.subgraph != subgraph) continue;
    if (matched == count || !Matches(planned, host[matched++], context)) return false;
  }
  return matched == count;
}

}  // namespace

TfLiteIntArray* ClaimedNodes(const Plan& plan, size_t subgraph) {
  size_t count = 0;
  for (const PartitionPlan& partition : plan.partitions) {
    if (partition.subgraph == subgraph) count += partition.nodes.size;
  }
  TfLiteIntArray* claimed = NewIntArray(count);
  if (!claimed) return nullptr;
  int* next = claimed->data;
  for (const PartitionPlan& partition : plan.partitions) {
    if (partition.subgraph != subgraph) continue;
    for (int32_t index : partition.nodes) *next++ = index;
  }
  return claimed;
}

UlnaPlanStatus CheckGuards(const Plan& plan, size_t subgraph, int32_t target, TfLiteContext* context) {
  const SubgraphGuards& guards = plan.subgraphs[subgraph];
  if (guards.fingerprint != Fingerprint(context, plan.option_masks).OfSubgraph()) return ULNA_PLAN_STALE;
  if (!ConstantsMatch(guards.constants, target, context)) return ULNA_PLAN_STALE;
  TfLiteIntArray* claimed = ClaimedNodes(plan, subgraph);
  if (!claimed) return ULNA_PLAN_OUT_OF_MEMORY;
  const bool match = PartitionsMatch(plan, subgraph, context, claimed);
  free(claimed);
  return match ? ULNA_PLAN_CURRENT : ULNA_PLAN_OTHER_PARTITIONS;
}

}  // namespace ulna::delegate

uint64_t ulna_fingerprint(TfLiteContext* context, const int32_t* masks, size_t mask_words) {
  return ulna::delegate::Fingerprint(context, {masks, mask_words}).OfSubgraph();
}
