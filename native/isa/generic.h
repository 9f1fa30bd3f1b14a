// Each primitive in plain vector C++. A tier's header overloads those for which it has an instruction.
#pragma once
#include "native/isa/types.h"

namespace ulna::ULNA_TIER {

// Where either is NaN, x86 gives `b` and Arm gives NaN. So pass data as `b` and bounds as `a`.
template <class V>
ULNA_INLINE constexpr V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
ULNA_INLINE constexpr V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
ULNA_INLINE V multiply_add(V a, V b, V c) {
  return a * b + c;
}

template <class V>
ULNA_INLINE V divide(V x, V divisor) {
  return x / divisor;
}

template <class V>
ULNA_INLINE V square_root(V x) {
  for (int i = 0; i < kLanes; i++) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

template <class V>
ULNA_INLINE V inverse_root(V x) {
  return 1.0f / square_root(x);
}

// a * b / 2^15, with ties rounded up. They must not both be -2^15.
template <class V>
ULNA_INLINE V multiply_high(V a, V b) {
  using Wide = Vector<int32_t, sizeof(V) / 2>;
  return __builtin_convertvector((__builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide) + 16384) >> 15,
                                 V);
}

// Adds the products of two vectors of 16-bit integers to the sums. Which lane takes a product may differ by tier.
template <class V>
ULNA_INLINE V dot_pairs(V sums, V a, V b) {
  const auto low = [](V x) ULNA_LAMBDA { return as<V>(as<Words>(x) << 16) >> 16; };
  return as<V>(as<Words>(sums) + as<Words>(low(a) * low(b)) + as<Words>((a >> 16) * (b >> 16)));
}

// Ties go to the even number.
template <class V>
ULNA_INLINE V round_even(V x) {
  const Words sign = as<Words>(x) & 0x80000000u;
  const V magnitude = as<V>(as<Words>(x) ^ sign);
  return magnitude < 0x1p23f ? as<V>(as<Words>(magnitude + 0x1p23f - 0x1p23f) | sign) : x;
}

template <class V>
ULNA_INLINE V round_down(V x) {
  const V nearest = round_even(x);
  return nearest > x ? nearest - 1.0f : nearest;
}

// Rounds to even. Right for results of up to 16 bits, and beyond them on the negative side.
template <class V>
ULNA_INLINE Ints round_to_int(V x) {
  return as<Ints>(min(max(x, splat<V>(-0x1p21f)), splat<V>(0x1p21f)) + 0x1.8p23f) - 0x4b400000;
}

// x * 2^n for whole n between -126 and 127.
template <class V>
ULNA_INLINE V scale_by_power(V x, V n) {
  return x * as<V>(as<Words>(n + (0x1.8p23f + 127)) << 23);
}

// The same for n of up to twice that magnitude.
template <class V>
ULNA_INLINE V scale_by_any_power(V x, V n) {
  const V half = n * 0.5f + 0x1.8p23f - 0x1.8p23f;
  return scale_by_power(scale_by_power(x, half), n - half);
}

// x = mantissa * 2^exponent, with the mantissa from 0.75 up to 1.5. For any x but a positive and finite one, the two
// sum to its logarithm.
struct SplitFloat {
  Floats mantissa, exponent;
};

template <class V>
ULNA_INLINE SplitFloat split_float(V x) {
  const Ints exponent = as<Ints>(as<Words>(x) - 0x3f400000u) >> 23;
  const V special = x == 0.0f ? splat<V>(-__builtin_inff()) : x < 0.0f ? splat<V>(__builtin_nanf("")) : x;
  return {as<V>(as<Words>(x) - (as<Words>(exponent) << 23)),
          x > 0.0f && x < __builtin_inff() ? __builtin_convertvector(exponent, V) : special};
}

template <class V>
ULNA_INLINE Floats from_half(V halves) {
  const Words bits = __builtin_convertvector(halves, Words);
  const Words magnitude = (bits & 0x7fff) << 13;
  const Words subnormal = as<Words>(as<Floats>(magnitude + (113u << 23)) - 0x1p-14f);
  const Words normal = magnitude >= (31u << 23) ? magnitude | 0x7f800000u : magnitude + (112u << 23);
  return as<Floats>((magnitude < (1u << 23) ? subnormal : normal) | (bits & 0x8000) << 16);
}

// Four vectors as one of bytes, in order, saturated.
template <class Byte, class V>
ULNA_INLINE Bytes narrow(Tag<Byte>, V a, V b, V c, V d) {
  constexpr int kLow = kSame<Byte, int8_t> ? -128 : 0;
  const V parts[] = {a, b, c, d};
  Vector<uint8_t> quarters[4];
  for (int i = 0; i < 4; i++) {
    quarters[i] = __builtin_convertvector(min(splat<V>(kLow + 255), max(splat<V>(kLow), parts[i])), Vector<uint8_t>);
  }
  return load<Bytes>(quarters);
}

// For a value that an instruction will overwrite. It may be loaded again where the compiler would copy a register.
template <class V>
ULNA_INLINE V load_afresh(Tag<V>, const void* from) {
  return load<V>(from);
}

// Hides an offset's history from the compiler, which would otherwise step each pointer that it is added to.
template <class T>
ULNA_INLINE T opaque(T offset) {
  __asm__("" : "+r"(offset));
  return offset;
}

// The same, and it stays inside its loop.
template <class T>
ULNA_INLINE T pinned(T offset) {
  __asm__ volatile("" : "+r"(offset));
  return offset;
}

// Between each lane's four bytes side by side and the order that `dot` takes them in.
template <class V>
ULNA_INLINE V in_dot_order(V lanes) {
  return lanes;
}

template <class V>
ULNA_INLINE V in_lane_order(V lanes) {
  return lanes;
}

// Copies fewer than 2 * kLargest bytes without a call.
template <int kLargest>
ULNA_INLINE void copy_few(char* to, const char* from, size_t size) {
  if (size >= kLargest) {
    __builtin_memcpy(to, from, kLargest);
    __builtin_memcpy(to + size - kLargest, from + size - kLargest, kLargest);
  } else if constexpr (kLargest > 1) {
    copy_few<kLargest / 2>(to, from, size);
  }
}

template <class V>
ULNA_INLINE V load_few(const void* from, size_t size) {
  V value = {};
  copy_few<sizeof(V) / 2>(reinterpret_cast<char*>(&value), static_cast<const char*>(from), size);
  return value;
}

// The first `size` bytes of a vector. The rest is zero, and its memory is not touched.
template <class V>
ULNA_INLINE V load_first(Tag<V>, const void* from, size_t size) {
  return size >= sizeof(V) ? load<V>(from) : load_few<V>(from, size);
}

template <class V>
ULNA_INLINE void store_first(void* to, V value, size_t size) {
  if (size >= sizeof(V)) return store(to, value);
  copy_few<sizeof(V) / 2>(static_cast<char*>(to), reinterpret_cast<const char*>(&value), size);
}

struct BytewiseTable {
  const uint8_t* entries;
  explicit BytewiseTable(const void* table) : entries(static_cast<const uint8_t*>(table)) {}
  ULNA_INLINE void apply(char* to, const char* from, size_t size) const {
    for (size_t i = 0; i < size; i++) to[i] = static_cast<char>(entries[static_cast<uint8_t>(from[i])]);
  }
};

}  // namespace ulna::ULNA_TIER
