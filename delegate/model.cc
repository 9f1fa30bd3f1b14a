#include "delegate/model.h"

#include "delegate/guards.h"
#include "delegate/python.h"

namespace ulna::delegate {
namespace {

constexpr const char* kMetadataName = "ulna";

void IgnoreError(TfLiteContext*, const char*, ...) {}

// The host tells the number of subgraphs only by reporting an error for the first index past them.
size_t CountSubgraphs(TfLiteContext* context) {
  const auto report_error = context->ReportError;
  context->ReportError = IgnoreError;
  int count = 0;
  for (TfLiteContext* other; context->AcquireSubgraphContext(context, count, &other) == kTfLiteOk; ++count) {
    context->ReleaseSubgraphContext(context, count);
  }
  context->ReportError = report_error;
  return count;
}

// Control flow always stays with the interpreter, and is no fallback: its subgraphs are delegated.
int CountDelegable(TfLiteContext* context, Ints nodes) {
  constexpr int32_t kControlFlow[] = {118, 119, 129};  // IF, WHILE and CALL_ONCE.
  int count = 0;
  for (int32_t index : nodes) {
    TfLiteNode* node;
    TfLiteRegistration* registration;
    const bool found = context->GetNodeAndRegistration(context, index, &node, &registration) == kTfLiteOk;
    count += !found || !Ints{kControlFlow, 3}.Contains(registration->builtin_code);
  }
  return count;
}

bool NeedsCompiler(const UlnaOptions& options) {
  return options.recorder || options.dot_path[0] || options.first_node > 0 || options.last_node < INT32_MAX;
}

}  // namespace

Subgraphs::Subgraphs(TfLiteContext* context) : context_(context) {
  if (!contexts.Allocate(CountSubgraphs(context))) return;
  for (size_t i = 0; i < contexts.size(); ++i) {
    context->AcquireSubgraphContext(context, static_cast<int>(i), &contexts[i]);
    if (contexts[i] == context) own = i;
  }
}

Subgraphs::~Subgraphs() {
  for (size_t i = 0; i < contexts.size(); ++i) context_->ReleaseSubgraphContext(context_, static_cast<int>(i));
}

void Model::FindPlan(const Subgraphs& subgraphs) {
  const TfLiteContext* context = subgraphs.contexts[0];
  const char* data;
  size_t size;
  const bool converted = context->GetModelMetadata(context, kMetadataName, &data, &size) == kTfLiteOk;
  const UlnaPlanStatus stored = converted ? Adopt(data, size, subgraphs) : ULNA_PLAN_ABSENT;
  Log(options_, ULNA_LOG_INFO, Text().Add("%s; tier %s", ulna_plan_status_text(stored), ulna_tier_name(options_.tier)));
  if (stored != ULNA_PLAN_CURRENT || NeedsCompiler(options_)) AskCompiler(stored, subgraphs);
}

void Model::AskCompiler(UlnaPlanStatus stored, const Subgraphs& subgraphs) {
  UlnaRequest request{.options = &options_,
                      .contexts = subgraphs.contexts.begin(),
                      .context_count = subgraphs.contexts.size(),
                      .stored = stored};
  switch (CallCompiler("plan_model", request, compiled_)) {
    case CompilerResult::kAnswered:
      if (UlnaPlanStatus status = Adopt(compiled_.begin(), compiled_.size(), subgraphs)) {
        GiveUp(Text().Add("the compiler's plan was refused: %s", ulna_plan_status_text(status)));
      }
      return;
    case CompilerResult::kFailed:
      return GiveUp(Text().Add("%s", request.error));
    case CompilerResult::kInterrupted:
      return Drop();
    case CompilerResult::kUnavailable:
      if (stored == ULNA_PLAN_CURRENT) {
        return Log(options_, ULNA_LOG_WARNING, Text().Add("serialize-to-dot and node indices need the ulna package"));
      }
      return GiveUp(Text().Add("%s, and there is no compiler here: run `ulna convert`", ulna_plan_status_text(stored)));
  }
}

void Model::GiveUp(const Text& reason) {
  Drop();
  failure_ = reason;
  if (options_.forbid_fallback) return;
  Log(options_, ULNA_LOG_WARNING, Text().Add("the interpreter runs the whole model: %s", reason.c_str()));
}

// A plan is taken whole or not at all, since partitions rely on each other for constants and variables.
UlnaPlanStatus Model::Adopt(const char* data, size_t size, const Subgraphs& subgraphs) {
  Drop();
  if (UlnaPlanStatus status = plan_.Read(data, size)) return status;
  if (plan_.subgraphs.size() != subgraphs.contexts.size()) return ULNA_PLAN_STALE;
  for (size_t i = 0; i < plan_.subgraphs.size(); ++i) {
    if (UlnaPlanStatus status = CheckGuards(plan_, i, options_.target, subgraphs.contexts[i])) return status;
  }
  runtime_ = ulna_runtime_create();
  if (!runtime_ || !partitions_.Allocate(plan_.partitions.size())) return ULNA_PLAN_OUT_OF_MEMORY;
  FollowThreadCount(subgraphs.contexts[0]);
  for (size_t i = 0; i < partitions_.size(); ++i) {
    const PartitionPlan& planned = plan_.partitions[i];
    TfLiteContext* context = subgraphs.contexts[planned.subgraph];
    if (UlnaPlanStatus status = partitions_[i].Open(planned, i, context, runtime_, options_)) return status;
  }
  return ULNA_PLAN_CURRENT;
}

void Model::Drop() {
  partitions_.Clear();
  plan_.partitions.Clear();
  if (runtime_) ulna_runtime_destroy(runtime_);
  runtime_ = nullptr;
  threads_ = 0;
}

TfLiteStatus Model::Claim(TfLiteContext* context, size_t subgraph, const TfLiteRegistration& kernel,
                          TfLiteDelegate* delegate) {
  TfLiteIntArray* nodes;
  if (context->GetExecutionPlan(context, &nodes) != kTfLiteOk) return kTfLiteError;
  TfLiteIntArray* claimed = ClaimedNodes(plan_, subgraph);
  if (!claimed) return Fail(context, Text().Add("%s", ulna_status_text(ULNA_OUT_OF_MEMORY)));
  Text summary;
  summary.Add("%d of %d nodes of subgraph %zu are delegated", claimed->size, nodes->size, subgraph);
  Log(options_, ULNA_LOG_INFO, summary);
  const TfLiteStatus status =
      options_.forbid_fallback && claimed->size < CountDelegable(context, Ints::Of(nodes))
          ? Fail(context, Text().Add("fallback is disabled, but %s", (failure_.empty() ? summary : failure_).c_str()))
          : context->ReplaceNodeSubsetsWithDelegateKernels(context, kernel, claimed, delegate);
  free(claimed);
  return status;
}

Partition* Model::FindPartition(const TfLiteContext* context, int32_t first_node) const {
  for (Partition& partition : partitions_) {
    if (partition.StartsAt(context, first_node)) return &partition;
  }
  return nullptr;
}

}  // namespace ulna::delegate
