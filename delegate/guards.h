// Decides whether a plan is still true to a subgraph.
#pragma once
#include "delegate/plan.h"

namespace ulna::delegate {

// The nodes of all the plan's partitions in one subgraph, from malloc. Null without memory.
TfLiteIntArray* ClaimedNodes(const Plan& plan, size_t subgraph);

// Checks the fingerprint, the constants read for the target, and that the host forms the planned partitions.
UlnaPlanStatus CheckGuards(const Plan& plan, size_t subgraph, int32_t target, TfLiteContext* context);

}  // namespace ulna::delegate
