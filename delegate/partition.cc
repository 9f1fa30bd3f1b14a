#include "delegate/partition.h"

#include <stdio.h>

#include "delegate/python.h"
#include "native/runtime/workers.h"

namespace ulna::delegate {
namespace {

UlnaBytes FindConstant(void* context, int32_t index, int32_t part) {
  const TfLiteTensor* tensor = FindTensor(static_cast<TfLiteContext*>(context), index);
  if (!tensor || part < 0) return {};
  if (part == ULNA_PART_DATA) return IsConstant(*tensor) ? UlnaBytes{tensor->data, tensor->bytes} : UlnaBytes{};
  if (part == ULNA_PART_SCALES) {
    const TfLiteAffineQuantization* affine = AffineQuantization(*tensor);
    if (!affine || !affine->scale) return {};
    return {affine->scale->data, affine->scale->size * sizeof(float)};
  }
  const int32_t level = (part - ULNA_PART_SPARSE) / 2;
  if (!tensor->sparsity || level >= tensor->sparsity->dim_metadata_size) return {};
  const TfLiteDimensionMetadata& metadata = tensor->sparsity->dim_metadata[level];
  if (metadata.format != kTfLiteDimSparseCSR) return {};
  TfLiteIntArray* array = (part - ULNA_PART_SPARSE) % 2 ? metadata.array_indices : metadata.array_segments;
  return array ? UlnaBytes{array->data, array->size * sizeof(int32_t)} : UlnaBytes{};
}

}  // namespace

Partition::~Partition() {
  if (timed_runs_) {
    fprintf(stderr, "{\"subgraph\": %zu, \"partition\": %zu, \"nodes\": %zu, \"runs\": %llu, \"mean_us\": %llu}\n",
            plan_->subgraph, index_, nodes_.size(), static_cast<unsigned long long>(timed_runs_),
            static_cast<unsigned long long>((timed_nanoseconds_ / timed_runs_ + 500) / 1000));
  }
  for (Loaded& loaded : cache_) {
    if (loaded.program) ulna_program_destroy(loaded.program);
  }
}

UlnaPlanStatus Partition::Open(const PartitionPlan& plan, size_t index, TfLiteContext* context, UlnaRuntime* runtime,
                               const UlnaOptions& options) {
  plan_ = &plan;
  index_ = index;
  context_ = context;
  runtime_ = runtime;
  options_ = &options;
  if (!nodes_.Allocate(plan.borrowed.size + plan.nodes.size)) return ULNA_PLAN_OUT_OF_MEMORY;
  const size_t operands = plan.inputs.size + plan.outputs.size;
  if (!operands_.Allocate(operands) || !operand_tensors_.Allocate(operands)) return ULNA_PLAN_OUT_OF_MEMORY;
  for (size_t i = 0; i < operands; ++i) {
    operand_tensors_[i] = i < plan.inputs.size ? plan.inputs[i] : plan.outputs[i - plan.inputs.size];
  }
  if (!CopyNodes()) return ULNA_PLAN_DAMAGED;
  for (const Variant& variant : plan.variants) {
    if (!Serves(variant.targets, options.target)) continue;
    const UlnaStatus status = Load(variant);
    if (status == ULNA_OK) return ULNA_PLAN_CURRENT;
    return status == ULNA_OUT_OF_MEMORY ? ULNA_PLAN_OUT_OF_MEMORY : ULNA_PLAN_DAMAGED;
  }
  // The compiler leaves out the variants when it must wait for real shapes.
  return plan.variants.size() ? ULNA_PLAN_OTHER_VERSION : ULNA_PLAN_CURRENT;
}

bool Partition::CopyNodes() {
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const int32_t index = i < plan_->borrowed.size ? plan_->borrowed[i] : plan_->nodes[i - plan_->borrowed.size];
    TfLiteNode* node;
    TfLiteRegistration* registration;
    if (context_->GetNodeAndRegistration(context_, index, &node, &registration) != kTfLiteOk) return false;
    nodes_[i] = {index, *node, *registration};
  }
  return true;
}

bool Partition::InputsHave(Ints shapes) const {
  WordReader reader(shapes);
  for (int32_t index : plan_->inputs) {
    if (reader.List() != Ints::Of(context_->tensors[index].dims)) return false;
  }
  return true;
}

UlnaStatus Partition::Load(const Variant& variant) {
  // The oldest program goes only after the new one is in, so that the weights they share stay packed.
  UlnaProgram* program = nullptr;
  if (variant.code_size) {
    const UlnaStatus status =
        ulna_program_load(runtime_, variant.code, variant.code_size, FindConstant, context_, &program);
    if (status != ULNA_OK) return status;
  }
  Loaded* slot = cache_;
  for (Loaded& loaded : cache_) {
    if (loaded.last_use < slot->last_use) slot = &loaded;
  }
  if (slot->program) ulna_program_destroy(slot->program);
  slot->program = program;
  slot->last_use = 0;
  const Ints inputs = variant.input_shapes, outputs = variant.output_shapes;
  if (!slot->shapes.Allocate(inputs.size + outputs.size)) return ULNA_OUT_OF_MEMORY;
  int32_t* next = slot->shapes.begin();
  slot->input_shapes = {next, inputs.size};
  for (int32_t word : inputs) *next++ = word;
  slot->output_shapes = {next, outputs.size};
  for (int32_t word : outputs) *next++ = word;
  slot->last_use = ++uses_;
  current_ = slot;
  return ULNA_OK;
}

TfLiteStatus Partition::LoadOrFail(const Variant& variant) {
  const UlnaStatus status = Load(variant);
  if (status == ULNA_OK) return kTfLiteOk;
  return Fail(context_, Text().Add("cannot load the program for inputs of %s: %s", DescribeInputs().c_str(),
                                   ulna_status_text(status)));
}

TfLiteStatus Partition::Select() {
  current_ = nullptr;
  for (Loaded& loaded : cache_) {
    if (!loaded.last_use || !InputsHave(loaded.input_shapes)) continue;
    loaded.last_use = ++uses_;
    current_ = &loaded;
    return kTfLiteOk;
  }
  for (const Variant& variant : plan_->variants) {
    if (Serves(variant.targets, options_->target) && InputsHave(variant.input_shapes)) return LoadOrFail(variant);
  }
  return Compile();
}

TfLiteStatus Partition::Compile() {
  UlnaRequest request{.options = options_,
                      .contexts = &context_,
                      .context_count = 1,
                      .partition = index_,
                      .nodes = nodes_.begin(),
                      .node_count = nodes_.size(),
                      .inputs = plan_->inputs.data,
                      .input_count = plan_->inputs.size,
                      .outputs = plan_->outputs.data,
                      .output_count = plan_->outputs.size};
  Buffer<char> answer;
  const CompilerResult result = CallCompiler("compile_partition", request, answer);
  if (result == CompilerResult::kUnavailable) {
    return Fail(context_, Text().Add("the model holds no program for inputs of %s; add one with `ulna convert --shape`",
                                     DescribeInputs().c_str()));
  }
  Plan compiled;
  const UlnaPlanStatus status = compiled.Read(answer.begin(), answer.size());
  if (result != CompilerResult::kAnswered || status != ULNA_PLAN_CURRENT) {
    const char* reason = result == CompilerResult::kInterrupted ? "interrupted"
                         : result == CompilerResult::kFailed    ? request.error
                         : status == ULNA_PLAN_OUT_OF_MEMORY    ? ulna_plan_status_text(status)
                                                                : "the ulna package does not match this library";
    return Fail(context_, Text().Add("cannot compile for inputs of %s: %s", DescribeInputs().c_str(), reason));
  }
  if (LoadOrFail(compiled.partitions[0].variants[0]) != kTfLiteOk) return kTfLiteError;
  if (request.nanoseconds && current_->program) ulna_program_profile(current_->program, request.nanoseconds);
  return kTfLiteOk;
}

Text Partition::DescribeInputs() const {
  Text text;
  for (int32_t index : plan_->inputs) {
    if (!text.empty()) text.Add(", ");
    text.AddShape(Ints::Of(context_->tensors[index].dims));
  }
  return text;
}

TfLiteStatus Partition::ResizeOutputs() {
  WordReader shapes(current_->output_shapes);
  for (int32_t index : plan_->outputs) {
    const Ints shape = shapes.List();
    TfLiteIntArray* dims = NewIntArray(shape.size);
    if (!dims) return FailWith(ULNA_OUT_OF_MEMORY);
    memcpy(dims->data, shape.data, shape.size * sizeof(int32_t));
    if (context_->ResizeTensor(context_, &context_->tensors[index], dims) != kTfLiteOk) return kTfLiteError;
  }
  // A handle that passes between our partitions holds nothing. Left dynamic, it would put off the host's planning.
  for (int32_t index : plan_->host_outputs) {
    TfLiteTensor& tensor = context_->tensors[index];
    if (tensor.type == kTfLiteResource && !tensor.data) tensor.allocation_type = kTfLiteArenaRwPersistent;
  }
  return kTfLiteOk;
}

TfLiteStatus Partition::Prepare() {
  plain_program_ = nullptr;
  if (Select() != kTfLiteOk) return kTfLiteError;
  const bool watched = options_->profile || options_->dump_outputs;
  if (current_->program && !current_->program->uses_threads && !watched) plain_program_ = current_->program;
  return ResizeOutputs();
}

TfLiteStatus Partition::FailWith(UlnaStatus status) const {
  return Fail(context_, Text().Add("%s", ulna_status_text(status)));
}

TfLiteStatus Partition::InvokeInFull() {
  if (!current_) return Fail(context_, Text().Add("the node is not prepared"));
  if (!current_->program) return kTfLiteOk;
  const uint64_t start = options_->profile ? nanoseconds_now() : 0;
  for (size_t i = 0; i < operands_.size(); ++i) operands_[i] = Operand(i);
  if (UlnaStatus status = ulna_program_run(current_->program, operands_.begin(), operands_.size())) {
    return FailWith(status);
  }
  if (options_->profile) {
    timed_nanoseconds_ += nanoseconds_now() - start;
    ++timed_runs_;
  }
  if (options_->dump_outputs) {
    for (int32_t index : plan_->outputs) DumpTensor(static_cast<int>(plan_->subgraph), index, context_->tensors[index]);
  }
  return kTfLiteOk;
}

}  // namespace ulna::delegate
