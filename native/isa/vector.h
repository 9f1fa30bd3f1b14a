// The vector layer that kernels are written in: the tier's primitives, and what is built from them.
#pragma once

#if defined(ULNA_TIER_AVX512_BUILD)
#include "native/isa/avx512.h"
#elif defined(ULNA_TIER_AVX2_BUILD)
#include "native/isa/avx2.h"
#elif defined(ULNA_TIER_PORTABLE_BUILD)
#include "native/isa/portable.h"
#else
#include "native/isa/neon.h"
#endif

namespace ulna::ULNA_TIER {

struct Half {
  uint16_t bits;
};

template <class V>
ULNA_INLINE V load_first(const void* from, size_t size) {
  return load_first(Tag<V>{}, from, size);
}

template <class V>
ULNA_INLINE V load_afresh(const void* from) {
  return load_afresh(Tag<V>{}, from);
}

// Rounds and saturates to DotByte. A tier may want a constant added first, which the compiler's Target knows.
template <class V>
ULNA_INLINE Bytes narrow_steps(V a, V b, V c, V d) {
  return narrow(Tag<DotByte>{}, round_to_int(a), round_to_int(b), round_to_int(c), round_to_int(d));
}

// Rounds and saturates to int8, for floats that fit 16 bits.
template <class V>
ULNA_INLINE Bytes narrow_small(V a, V b, V c, V d) {
  return narrow(Tag<int8_t>{}, round_to_int(a), round_to_int(b), round_to_int(c), round_to_int(d));
}

template <class V>
ULNA_INLINE V clamp(V x, V low, V high) {
  return min(high, max(low, x));
}

ULNA_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
ULNA_INLINE Floats to_floats(Floats x) { return x; }
ULNA_INLINE float float_of(int64_t bits) { return as<float>(static_cast<uint32_t>(bits)); }

template <class V>
ULNA_INLINE V lane_numbers() {
  V numbers;
  for (size_t i = 0; i < sizeof(V) / sizeof(numbers[0]); i++) numbers[i] = static_cast<__typeof__(V{}[0])>(i);
  return numbers;
}

// The first `count` of kLanes elements in memory, converted to T.
template <class T, class Stored>
ULNA_INLINE Vector<T> load_as(const void* from, size_t count = kLanes) {
  if constexpr (kSame<Stored, Half>) {
    return __builtin_convertvector(from_half(load_first<Halves>(from, 2 * count)), Vector<T>);
  } else if constexpr (sizeof(Stored) < 4) {
    const auto stored = load_first<Vector<Stored>>(from, sizeof(Stored) * count);
    return __builtin_convertvector(__builtin_convertvector(stored, Ints), Vector<T>);
  } else {
    return __builtin_convertvector(load_first<Vector<Stored>>(from, sizeof(Stored) * count), Vector<T>);
  }
}

template <int... I>
struct Sequence {};
template <int N, int... I>
struct Count : Count<N - 1, N - 1, I...> {};
template <int... I>
struct Count<0, I...> : Sequence<I...> {};

template <int kFirst, class V, int... I>
ULNA_INLINE auto slice(V x, Sequence<I...>) {
  return __builtin_shufflevector(x, x, (kFirst + I)...);
}

// Elements kFirst to kFirst + kCount of a vector.
template <int kFirst, int kCount, class V>
ULNA_INLINE auto slice(V x) {
  return slice<kFirst>(x, Count<kCount>{});
}

template <int kHalf, class V, int... I>
ULNA_INLINE V zip(V a, V b, Sequence<I...>) {
  return __builtin_shufflevector(a, b, (kHalf * sizeof...(I) / 2 + I / 2 + I % 2 * sizeof...(I))...);
}

// Zipping the halves of a square log2(kSide) times transposes it.
template <int kDone = 1, class V, int kSide>
ULNA_INLINE void transpose(V (&rows)[kSide]) {
  V zipped[kSide];
  unroll<kSide>([&](auto i)
                    ULNA_LAMBDA { zipped[i] = zip<i % 2>(rows[i / 2], rows[i / 2 + kSide / 2], Count<kSide>{}); });
  unroll<kSide>([&](auto i) ULNA_LAMBDA { rows[i] = zipped[i]; });
  if constexpr (2 * kDone < kSide) transpose<2 * kDone>(rows);
}

// Combines all elements of a vector, halves first.
template <class V, class Combine>
ULNA_INLINE auto fold(V x, Combine combine) {
  constexpr int kCount = sizeof(V) / sizeof(x[0]);
  if constexpr (kCount == 2) {
    return combine(x, __builtin_shufflevector(x, x, 1, 0))[0];
  } else {
    return fold(combine(slice<0, kCount / 2>(x), slice<kCount / 2, kCount / 2>(x)), combine);
  }
}

inline constexpr auto kAdd = [](auto a, auto b) ULNA_LAMBDA { return a + b; };
inline constexpr auto kMultiply = [](auto a, auto b) ULNA_LAMBDA { return a * b; };
inline constexpr auto kMin = [](auto a, auto b) ULNA_LAMBDA { return min(a, b); };
inline constexpr auto kMax = [](auto a, auto b) ULNA_LAMBDA { return max(a, b); };

// Calls body(first, count) over `total` elements, kWidth at a time. Only the last call's count is not a constant.
template <int kWidth = kLanes, class Body>
ULNA_INLINE void in_vectors(ptrdiff_t total, Body&& body) {
  ptrdiff_t first = 0;
  for (; first + kWidth <= total; first += kWidth) body(first, ptrdiff_t{kWidth});
  if (first < total) body(first, total - first);
}

}  // namespace ulna::ULNA_TIER
