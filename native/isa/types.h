// Vector types. Everything that is compiled once per tier lives in that tier's namespace, so that the linker can never
// give one tier another's copy of an inline function.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define ULNA_INLINE inline __attribute__((always_inline))
#define ULNA_LAMBDA __attribute__((always_inline))

namespace ulna::ULNA_TIER {

#if defined(ULNA_TIER_AVX512_BUILD)
inline constexpr int kVectorBytes = 64;
#elif defined(ULNA_TIER_AVX2_BUILD)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif
inline constexpr int kLanes = kVectorBytes / 4;
#if defined(ULNA_TIER_NEON_BUILD)
inline constexpr bool kEmulatesDot = true;
#else
inline constexpr bool kEmulatesDot = false;
#endif

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes>
using Vector = typename VectorOf<T, N>::Type;

using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Words = Vector<uint32_t>;
using Shorts = Vector<int16_t, kVectorBytes / 2>;
using Halves = Vector<uint16_t>;
using Bytes = Vector<uint8_t, kVectorBytes>;

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <int I>
struct Index {
  static constexpr int value = I;
  constexpr operator int() const { return I; }
};
template <class T>
struct Tag {
  using Type = T;
};

// Calls body(Index<0>), body(Index<1>)... so that arrays indexed by them stay in registers.
template <int N, int I = 0, class Body>
ULNA_INLINE void unroll(Body&& body) {
  if constexpr (I < N) {
    body(Index<I>{});
    unroll<N, I + 1>(body);
  }
}

template <class To, class From>
ULNA_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <class V>
ULNA_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
ULNA_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class V, class T>
ULNA_INLINE V splat(T value) {
  return static_cast<__typeof__(V{}[0])>(value) - V{};
}

struct TierShape {
  // The tallest tile of a matrix product for each width in vectors.
  int tile_height[4], integer_tile_height[4];
};

}  // namespace ulna::ULNA_TIER
