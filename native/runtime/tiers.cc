// Which tiers this CPU can run.
#include "native/runtime/tiers.h"

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace ulna {

#define ULNA_DECLARE_TIER(name) \
  namespace name {              \
  extern const Tier kTier;      \
  }
ULNA_DECLARE_TIER(portable)
ULNA_DECLARE_TIER(neon)
ULNA_DECLARE_TIER(dotprod)
ULNA_DECLARE_TIER(i8mm)
ULNA_DECLARE_TIER(avx2)
ULNA_DECLARE_TIER(avx512)

namespace {

[[maybe_unused]] bool has(unsigned long flags, unsigned long wanted) { return (flags & wanted) == wanted; }

UlnaTier detect() {
#if defined(__x86_64__)
  unsigned a, b, c, d, saved_state;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return ULNA_TIER_PORTABLE;
  __asm__("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  if (!has(saved_state, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2))
    return ULNA_TIER_PORTABLE;
  const bool wide = has(saved_state, 0xe6) && has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
                    has(c, bit_AVX512VNNI | bit_AVX512VBMI);
  return wide ? ULNA_TIER_AVX512 : ULNA_TIER_AVX2;
#elif defined(__aarch64__)
  constexpr unsigned long kHalves = 3 << 9, kDotProduct = 1 << 20, kInt8MatrixMultiply = 1 << 13;
  if (!has(getauxval(AT_HWCAP), kHalves | kDotProduct)) return ULNA_TIER_NEON;
  return has(getauxval(AT_HWCAP2), kInt8MatrixMultiply) ? ULNA_TIER_I8MM : ULNA_TIER_DOTPROD;
#else
  return ULNA_TIER_PORTABLE;
#endif
}

// Asked once, since a hypervisor makes each CPUID slow.
UlnaTier highest() {
  static int known = -1;
  if (__atomic_load_n(&known, __ATOMIC_RELAXED) < 0) __atomic_store_n(&known, detect(), __ATOMIC_RELAXED);
  return static_cast<UlnaTier>(__atomic_load_n(&known, __ATOMIC_RELAXED));
}

}  // namespace

const Tier* find_tier(int64_t tier) {
  if (tier > highest()) return nullptr;
#if defined(__x86_64__)
  if (tier == ULNA_TIER_AVX512) return &avx512::kTier;
  if (tier == ULNA_TIER_AVX2) return &avx2::kTier;
#elif defined(__aarch64__)
  if (tier == ULNA_TIER_I8MM) return &i8mm::kTier;
  if (tier == ULNA_TIER_DOTPROD) return &dotprod::kTier;
  if (tier == ULNA_TIER_NEON) return &neon::kTier;
#endif
  return tier == ULNA_TIER_PORTABLE ? &portable::kTier : nullptr;
}

}  // namespace ulna

const char* ulna_tier_name(UlnaTier tier) {
  static const char* const kNames[ULNA_TIER_COUNT] = {"portable", "neon", "dotprod", "i8mm", "avx2", "avx512"};
  return tier < ULNA_TIER_COUNT ? kNames[tier] : "unknown";
}

int ulna_tier_available(UlnaTier tier) { return ulna::find_tier(tier) != nullptr; }

UlnaTier ulna_best_tier(void) {
  const char* const cap = getenv("ULNA_ISA");
  UlnaTier best = ULNA_TIER_PORTABLE;
  for (int i = 0; i < ULNA_TIER_COUNT; i++) {
    const UlnaTier tier = static_cast<UlnaTier>(i);
    if (ulna_tier_available(tier)) best = tier;
    if (cap && strcmp(cap, ulna_tier_name(tier)) == 0) return best;
  }
  return cap && *cap ? ULNA_TIER_COUNT : best;
}
