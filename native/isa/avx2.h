// AVX2 with FMA and F16C. Integers are multiplied as 16-bit pairs, since the byte instruction saturates.
#pragma once
#include <immintrin.h>

#include "native/isa/generic.h"

#define ULNA_HAS_HALF_WEIGHTS 1
#define ULNA_HAS_PAIRS 1
#define ULNA_DOT_DEPTH 2

namespace ulna::ULNA_TIER {

inline constexpr TierShape kShape = {{8, 5, 3, 2}, {8, 5, 3, 2}};
using DotByte = int8_t;

ULNA_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
ULNA_INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
ULNA_INLINE Floats inverse_root(Floats x) { return 1.0f / square_root(x); }
ULNA_INLINE Floats round_even(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
ULNA_INLINE Floats round_down(Floats x) { return _mm256_floor_ps(x); }
ULNA_INLINE Ints round_to_int(Floats x) { return as<Ints>(_mm256_cvtps_epi32(x)); }
ULNA_INLINE Shorts multiply_high(Shorts a, Shorts b) {
  return as<Shorts>(_mm256_mulhrs_epi16(as<__m256i>(a), as<__m256i>(b)));
}
ULNA_INLINE Floats from_half(Halves x) { return _mm256_cvtph_ps(as<__m128i>(x)); }
ULNA_INLINE Halves to_half(Floats x) { return as<Halves>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

ULNA_INLINE Ints dot_pairs(Ints sum, Ints input, Ints weights) {
  return as<Ints>(_mm256_add_epi32(as<__m256i>(sum), _mm256_madd_epi16(as<__m256i>(input), as<__m256i>(weights))));
}

template <class Byte>
ULNA_INLINE Bytes narrow(Tag<Byte>, Ints a, Ints b, Ints c, Ints d) {
  const __m256i ab = _mm256_packs_epi32(as<__m256i>(a), as<__m256i>(b));
  const __m256i cd = _mm256_packs_epi32(as<__m256i>(c), as<__m256i>(d));
  const __m256i mixed = kSame<Byte, int8_t> ? _mm256_packs_epi16(ab, cd) : _mm256_packus_epi16(ab, cd);
  return as<Bytes>(_mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

ULNA_INLINE Floats load_first(Tag<Floats>, const void* from, size_t size) {
  if (size >= sizeof(Floats)) return load<Floats>(from);
  const Ints wanted = Ints{0, 4, 8, 12, 16, 20, 24, 28} < static_cast<int32_t>(size);
  return _mm256_maskload_ps(static_cast<const float*>(from), as<__m256i>(wanted));
}

// A shuffle looks up 16 entries, and finds zero for a negative key. Each sixteenth of the table is kept as its
// difference from the one before, so the sixteenths that a falling key passes while it is not negative add up to its
// entry.
struct Table {
  __m256i differences[2][8];
  explicit Table(const void* table) {
    const auto part = [&](int i) {
      return _mm256_broadcastsi128_si256(load<__m128i>(static_cast<const char*>(table) + 16 * i));
    };
    unroll<16>([&](auto i) ULNA_LAMBDA { differences[i / 8][i % 8] = i % 8 ? part(i) ^ part(i - 1) : part(i); });
  }
  // Up to one vector of bytes.
  ULNA_INLINE void apply(char* to, const char* from, size_t size) const {
    const Bytes keys = load_first(Tag<Bytes>{}, from, size);
    __m256i found[2] = {};
    unroll<8>([&](auto i) ULNA_LAMBDA {
      const __m256i falling = as<__m256i>((keys & 127) - static_cast<uint8_t>(16 * i));
      unroll<2>([&](auto half) ULNA_LAMBDA { found[half] ^= _mm256_shuffle_epi8(differences[half][i], falling); });
    });
    store_first(to, as<Bytes>(_mm256_blendv_epi8(found[0], found[1], as<__m256i>(keys))), size);
  }
};

}  // namespace ulna::ULNA_TIER
