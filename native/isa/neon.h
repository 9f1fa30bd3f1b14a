// AArch64. The tiers differ in how they multiply bytes, and from dotprod on they have half-precision arithmetic.
#pragma once
#include <arm_neon.h>

#include "native/isa/generic.h"

#define ULNA_MULTIPLIES_BY_LANE 1
#define ULNA_DOT_DEPTH 4

namespace ulna::ULNA_TIER {

#if defined(ULNA_TIER_NEON_BUILD)
inline constexpr TierShape kShape = {{12, 8, 6, 5}, {8, 6, 5, 4}};
#elif defined(ULNA_TIER_DOTPROD_BUILD)
inline constexpr TierShape kShape = {{12, 8, 6, 5}, {12, 8, 6, 5}};
#else
inline constexpr TierShape kShape = {{12, 8, 6, 5}, {12, 8, 8, 6}};
#endif
using DotByte = int8_t;

ULNA_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
ULNA_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
ULNA_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
ULNA_INLINE Floats square_root(Floats x) { return vsqrtq_f32(x); }
ULNA_INLINE Floats inverse_root(Floats x) { return 1.0f / square_root(x); }
// For a finite divisor other than zero. The instruction takes three times as long.
ULNA_INLINE Floats divide(Floats x, Floats divisor) {
  Floats estimate = vrecpeq_f32(divisor);
  unroll<2>([&](auto) ULNA_LAMBDA { estimate *= as<Floats>(vrecpsq_f32(divisor, estimate)); });
  return x * estimate;
}
ULNA_INLINE Floats round_even(Floats x) { return vrndnq_f32(x); }
ULNA_INLINE Floats round_down(Floats x) { return vrndmq_f32(x); }
ULNA_INLINE Ints round_to_int(Floats x) { return vcvtnq_s32_f32(x); }
ULNA_INLINE Shorts multiply_high(Shorts a, Shorts b) { return vqrdmulhq_s16(a, b); }
ULNA_INLINE Floats from_half(Halves x) { return vcvt_f32_f16(as<float16x4_t>(x)); }
ULNA_INLINE Halves to_half(Floats x) { return as<Halves>(vcvt_f16_f32(x)); }

ULNA_INLINE Ints dot_pairs(Ints sums, Ints a, Ints b) {
  const int16x8_t x = as<int16x8_t>(a), y = as<int16x8_t>(b);
  return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(x), vget_low_s16(y)), x, y);
}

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

// Conversions to and from float run at a quarter of the rate of a multiplication. With 1.5 * 2^23 added, a float has
// its nearest integer in its low bits. That must fit 16.
ULNA_INLINE Bytes narrow_steps(Floats a, Floats b, Floats c, Floats d) {
  const int16x8_t ab = vuzp1q_s16(as<int16x8_t>(a), as<int16x8_t>(b));
  const int16x8_t cd = vuzp1q_s16(as<int16x8_t>(c), as<int16x8_t>(d));
  return as<Bytes>(vqmovn_high_s16(vqmovn_s16(ab), cd));
}

ULNA_INLINE Bytes narrow_small(Floats a, Floats b, Floats c, Floats d) {
  return narrow_steps(a + 0x1.8p23f, b + 0x1.8p23f, c + 0x1.8p23f, d + 0x1.8p23f);
}

// Copying a register takes a vector unit's turn, and loading does not.
template <class V>
  requires(sizeof(V) == kVectorBytes)
ULNA_INLINE V load_afresh(Tag<V>, const void* from) {
  typedef uint32_t Unaligned __attribute__((vector_size(kVectorBytes), aligned(1)));
  return as<V>(Words(*static_cast<const volatile Unaligned*>(from)));
}

// Channels usually come in fours, so half a vector is the commonest part of one.
template <class V>
  requires(sizeof(V) == kVectorBytes)
ULNA_INLINE V load_first(Tag<V>, const void* from, size_t size) {
  if (size >= kVectorBytes) return load<V>(from);
  if (size == 8) return as<V>(Vector<uint64_t, 2>{load<uint64_t>(from)});
  return load_few<V>(from, size);
}

// The first kCount lanes. Hiding them keeps a multiplication by lane from becoming a broadcast.
template <class V, class Lane, int kCount>
ULNA_INLINE V load_lanes(const void* from) {
  constexpr int kBytes = kCount * sizeof(Lane);
  if constexpr (kBytes == kVectorBytes) {
    return load<V>(from);
  } else {
    V lanes;
    if constexpr (kBytes == 8) lanes = as<V>(Vector<double, 2>{load<double>(from)});
    if constexpr (kBytes == 4) lanes = as<V>(Floats{load<float>(from)});
    if constexpr (kBytes == 2) lanes = V{load<Lane>(from)};
    __asm__("" : "+w"(lanes));
    return lanes;
  }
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

#if defined(ULNA_TIER_NEON_BUILD)
// Without SDOT, two products are summed in 16 bits before they are widened, so no weight may be -128. The first two
// bytes of each lane lie in the vector's low half, and the last two in its high half.
ULNA_INLINE Words in_dot_order(Words lanes) {
  return as<Words>(__builtin_shufflevector(as<Shorts>(lanes), Shorts{}, 0, 2, 4, 6, 1, 3, 5, 7));
}

ULNA_INLINE Words in_lane_order(Words lanes) {
  return as<Words>(__builtin_shufflevector(as<Shorts>(lanes), Shorts{}, 0, 4, 1, 5, 2, 6, 3, 7));
}

// The compiler would move the high halves down first.
ULNA_INLINE Ints dot_halves(Ints sum, int8x16_t low, int8x16_t high, Ints weights) {
  int16x8_t products = vmull_s8(vget_low_s8(low), vget_low_s8(as<int8x16_t>(weights)));
  __asm__("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(products) : "w"(high), "w"(weights));
  return vpadalq_s16(sum, products);
}

ULNA_INLINE Ints dot(Ints sum, Ints input, Ints weights) {
  return dot_halves(sum, as<int8x16_t>(input), as<int8x16_t>(input), weights);
}

template <int kLane>
ULNA_INLINE Ints multiply_add_lane(Ints sum, Ints inputs, Ints weights) {
  const int16x8_t pairs = as<int16x8_t>(inputs);
  const int16x8_t low = vdupq_laneq_s16(pairs, 2 * kLane), high = vdupq_laneq_s16(pairs, 2 * kLane + 1);
  return dot_halves(sum, as<int8x16_t>(low), as<int8x16_t>(high), weights);
}
#else
#define ULNA_HAS_HALF_ARITHMETIC 1
using HalfFloats = Vector<_Float16, 8>;

ULNA_INLINE HalfFloats min(HalfFloats a, HalfFloats b) {
  return as<HalfFloats>(vminq_f16(as<float16x8_t>(a), as<float16x8_t>(b)));
}

ULNA_INLINE HalfFloats max(HalfFloats a, HalfFloats b) {
  return as<HalfFloats>(vmaxq_f16(as<float16x8_t>(a), as<float16x8_t>(b)));
}

ULNA_INLINE HalfFloats multiply_add(HalfFloats a, HalfFloats b, HalfFloats c) {
  return as<HalfFloats>(vfmaq_f16(as<float16x8_t>(c), as<float16x8_t>(a), as<float16x8_t>(b)));
}

template <int kLane>
ULNA_INLINE HalfFloats multiply_add_lane(HalfFloats sum, HalfFloats inputs, HalfFloats weights) {
  return as<HalfFloats>(
      vfmaq_laneq_f16(as<float16x8_t>(sum), as<float16x8_t>(weights), as<float16x8_t>(inputs), kLane));
}

ULNA_INLINE Ints dot(Ints sum, Ints input, Ints weights) {
  return vdotq_s32(sum, as<int8x16_t>(input), as<int8x16_t>(weights));
}

template <int kLane>
ULNA_INLINE Ints multiply_add_lane(Ints sum, Ints inputs, Ints weights) {
  return vdotq_laneq_s32(sum, as<int8x16_t>(weights), as<int8x16_t>(inputs), kLane);
}
#endif

#if defined(ULNA_TIER_I8MM_BUILD)
#define ULNA_HAS_MATRICES 1
// Two rows of eight bytes times two more.
ULNA_INLINE Ints matrix_product(Ints sums, Ints inputs, Ints weights) {
  return vmmlaq_s32(sums, as<int8x16_t>(inputs), as<int8x16_t>(weights));
}

// The compiler would make the first a copy and an insertion.
ULNA_INLINE void transpose_halves(Ints& a, Ints& b) {
  const Ints first = a, second = b;
  __asm__("zip1 %0.2d, %1.2d, %2.2d" : "=w"(a) : "w"(first), "w"(second));
  b = as<Ints>(vzip2q_s64(as<int64x2_t>(first), as<int64x2_t>(second)));
}
#endif

// Lane i of the results, taken in order, holds byte i of a, b, c and d, as `dot` takes them.
ULNA_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, Ints* out) {
  const uint8x16x2_t ab = vzipq_u8(a, b), cd = vzipq_u8(c, d);
  unroll<2>([&](auto half) ULNA_LAMBDA {
#if defined(ULNA_TIER_NEON_BUILD)
    vst2q_u64(reinterpret_cast<uint64_t*>(out + 2 * half),
              (uint64x2x2_t{as<uint64x2_t>(ab.val[half]), as<uint64x2_t>(cd.val[half])}));
#else
    vst2q_u16(reinterpret_cast<uint16_t*>(out + 2 * half),
              (uint16x8x2_t{as<uint16x8_t>(ab.val[half]), as<uint16x8_t>(cd.val[half])}));
#endif
  });
}

}  // namespace ulna::ULNA_TIER
