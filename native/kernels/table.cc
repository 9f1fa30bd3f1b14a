// The tier's entry in the runtime's dispatch.
#include "native/kernels/kernels.h"

namespace ulna::ULNA_TIER {

static constexpr Tier describe() {
  Tier tier = {kLanes, ULNA_DOT_DEPTH, ULNA_HAS_HALF, ULNA_HAS_PAIRS, {}};
#define ULNA_ENTER(NAME, name, splits_channels) tier.kernels[ULNA_KERNEL_##NAME] = name;
  ULNA_KERNELS(ULNA_ENTER)
  return tier;
}

extern const Tier kTier;
constinit const Tier kTier = describe();

}  // namespace ulna::ULNA_TIER
