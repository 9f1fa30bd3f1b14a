// The tier's entry in the runtime's dispatch.
#include "native/kernels/kernels.h"

#if ULNA_HAS_MATRICES
// This tier adds one arithmetic to the tier below, and borrows all else.
namespace ulna::dotprod {
#define ULNA_DECLARE(NAME, name, splits_channels) Kernel name;
ULNA_KERNELS(ULNA_DECLARE)
LinkChain link_chain;
}  // namespace ulna::dotprod

namespace ulna::ULNA_TIER {
namespace base = dotprod;

static UlnaStatus any_convolution(const Call& call) {
  return call.as<UlnaConvolve>().arithmetic == ULNA_ARITHMETIC_MATRICES ? convolve(call) : base::convolve(call);
}
#else
namespace ulna::ULNA_TIER {
namespace base = ULNA_TIER;
static constexpr Kernel* any_convolution = convolve;
#endif

static constexpr Tier describe() {
  Tier tier = {kLanes, ULNA_HAS_MASKS, {}, {}, base::link_chain};
  tier.has[ULNA_ARITHMETIC_FLOAT] = true;
  tier.has[ULNA_ARITHMETIC_HALF_WEIGHTS] = ULNA_HAS_HALF_WEIGHTS;
  tier.has[ULNA_ARITHMETIC_HALF] = ULNA_HAS_HALF_ARITHMETIC;
  tier.has[ULNA_ARITHMETIC_PAIRS] = ULNA_HAS_PAIRS;
  tier.has[ULNA_ARITHMETIC_BYTES] = ULNA_DOT_DEPTH == 4;
  tier.has[ULNA_ARITHMETIC_MATRICES] = ULNA_HAS_MATRICES;
#define ULNA_ENTER(NAME, name, splits_channels) tier.kernels[ULNA_KERNEL_##NAME] = base::name;
  ULNA_KERNELS(ULNA_ENTER)
  tier.kernels[ULNA_KERNEL_CONVOLVE] = any_convolution;
  return tier;
}

extern const Tier kTier;
constinit const Tier kTier = describe();

}  // namespace ulna::ULNA_TIER
