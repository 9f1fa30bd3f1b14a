// AArch64. With the dot-product extension bytes are multiplied by SDOT; without it, as floats.
#pragma once
#include <arm_neon.h>

#include "native/isa/generic.h"

#define ULNA_HAS_HALF 1
#define ULNA_MULTIPLIES_BY_LANE 1

namespace ulna::ULNA_TIER {

inline constexpr TierShape kShape = {{12, 8, 6, 5}, 16};

ULNA_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
ULNA_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
ULNA_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
ULNA_INLINE Floats square_root(Floats x) { return vsqrtq_f32(x); }
ULNA_INLINE Floats inverse_root(Floats x) { return 1.0f / square_root(x); }
ULNA_INLINE Floats round_even(Floats x) { return vrndnq_f32(x); }
ULNA_INLINE Ints round_to_int(Floats x) { return vcvtnq_s32_f32(x); }
ULNA_INLINE Shorts multiply_high(Shorts a, Shorts b) { return vqrdmulhq_s16(a, b); }
ULNA_INLINE Floats from_half(Halves x) { return vcvt_f32_f16(as<float16x4_t>(x)); }
ULNA_INLINE Halves to_half(Floats x) { return as<Halves>(vcvt_f16_f32(x)); }

template <int kLane>
ULNA_INLINE Floats multiply_add_lane(Floats sum, Floats inputs, Floats weights) {
  return vfmaq_laneq_f32(sum, weights, inputs, kLane);
}

template <class Byte>
ULNA_INLINE Bytes narrow(Tag<Byte>, Ints a, Ints b, Ints c, Ints d) {
  const int16x8_t ab = vqmovn_high_s32(vqmovn_s32(a), b), cd = vqmovn_high_s32(vqmovn_s32(c), d);
  if constexpr (kSame<Byte, int8_t>) return as<Bytes>(vqmovn_high_s16(vqmovn_s16(ab), cd));
  return as<Bytes>(vqmovun_high_s16(vqmovun_s16(ab), cd));
}

struct Table {
  uint8x16x4_t quarters[4];
  explicit Table(const void* table) {
    unroll<4>([&](auto i) ULNA_LAMBDA { quarters[i] = vld1q_u8_x4(static_cast<const uint8_t*>(table) + 64 * i); });
  }
  // Up to one vector of bytes. A key beyond a quarter of the table finds zero there.
  ULNA_INLINE void apply(char* to, const char* from, size_t size) const {
    const Bytes keys = load_first(Tag<Bytes>{}, from, size);
    Bytes found = {};
    unroll<4>([&](auto i) ULNA_LAMBDA { found |= vqtbl4q_u8(quarters[i], keys ^ static_cast<uint8_t>(64 * i)); });
    store_first(to, found, size);
  }
};

#if !defined(ULNA_TIER_NEON_BUILD)
#define ULNA_DOT_DEPTH 4

ULNA_INLINE Ints dot(Ints sum, Ints input, Ints weights) {
  return vdotq_s32(sum, as<int8x16_t>(input), as<int8x16_t>(weights));
}

template <int kLane>
ULNA_INLINE Ints multiply_add_lane(Ints sum, Ints inputs, Ints weights) {
  return vdotq_laneq_s32(sum, as<int8x16_t>(weights), as<int8x16_t>(inputs), kLane);
}

// Lane i of the results, taken in order, holds byte i of a, b, c and d.
ULNA_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, Ints* out) {
  const uint8x16x2_t ac = vzipq_u8(a, c), bd = vzipq_u8(b, d);
  unroll<2>([&](auto half) ULNA_LAMBDA {
    out[2 * half] = as<Ints>(vzip1q_u8(ac.val[half], bd.val[half]));
    out[2 * half + 1] = as<Ints>(vzip2q_u8(ac.val[half], bd.val[half]));
  });
}
#endif

}  // namespace ulna::ULNA_TIER
