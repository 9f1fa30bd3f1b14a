// Conversions between floats and narrower types, a whole vector of those at a time.
#pragma once
#include "native/isa/vector.h"

namespace ulna::ULNA_TIER {

// A vector of bytes as four of floats, counted from the whole number `zero`.
template <class Byte>
ULNA_INLINE void bytes_to_floats(const char* from, float zero, Floats* to) {
  if constexpr (kVectorBytes == 16) {
    // Converting takes the one pipe that can. A byte set into the mantissa of 2^23 needs only a subtraction.
    constexpr uint8_t kShift = kSame<Byte, int8_t> ? 128 : 0;
    const Bytes bytes = load<Bytes>(from) ^ kShift;
    const Floats offset = splat<Floats>(zero + (0x1p23f + kShift));
    unroll<4>([&](auto i) ULNA_LAMBDA {
      const Shorts wide = as<Shorts>(zip<i / 2>(bytes, Bytes{}, Count<16>{}));
      to[i] = as<Floats>(zip<i % 2>(wide, splat<Shorts>(0x4b00), Count<8>{})) - offset;
    });
  } else {
    unroll<4>([&](auto i) ULNA_LAMBDA { to[i] = load_as<float, Byte>(from + i * kLanes) - zero; });
  }
}

// Rounds to even, rightly for `narrow` at any magnitude. The wide x86 instruction makes large numbers negative.
ULNA_INLINE Ints round_for_narrowing(Floats x) {
  return round_to_int(kVectorBytes == 16 ? x : min(splat<Floats>(256), x));
}

// For tiers without an instruction. Ties go to the even number.
template <class V>
ULNA_INLINE Halves to_half(V x) {
  const Words size = as<Words>(x) & 0x7fffffffu;
  const Words subnormal = as<Words>(as<V>(size) + 0.5f) - 0x3f000000u;
  const Words normal = (size + 0xc8000fffu + (size >> 13 & 1)) >> 13;
  const Words special = size > 0x7f800000u ? splat<Words>(0x7e00) : splat<Words>(0x7c00);
  const Words bits = size >= 0x47800000u ? special : size < 0x38800000u ? subnormal : normal;
  return __builtin_convertvector(bits | (as<Words>(x) >> 16 & 0x8000), Halves);
}

}  // namespace ulna::ULNA_TIER
